app_name: trp
header: ""
footer: ""
template: |-
  trp finds a good neural architecture after training about thirty candidates.
  It pretrains a ranker on zero-shot metrics, pays for the most informative
  trainings until more are not worth it, then ranks and searches the space.

  Usage: trp [-m] [key=value ...]       The first value shown is the default.
    search_space=  nasbench201, transnas_micro, transnas_macro, darts, or a .yaml
    task=          one of the benchmark's, such as cifar100 or jigsaw
    evaluator=     where labels come from: benchmark, train, function, lightning,
                   table, or manual (you train; evaluator.path= has the results)
    direction=     maximize or minimize; or by name, as are limits= and measure=
    goal=          rank, search (with goal.evaluations=50), or top
    steps=         the length of a training, so that reporting ones stop early
    earlier=       folders or files of studies on other tasks, as in [runs/old]
    budget=        chebyshev, or fixed with budget.labels=32
    model=         trp, trp_paper, or a baseline such as forest
    metric=        default, suite_zero, classic, one such as nwot, or [nwot,flops]
    trainer=       where to train: default, cpu, gpu or ddp. workers=4 share it
    logger=        csv, or wandb (logger.mode=offline needs no account)
    hydra.run.dir= the run's folder, with its report.html; reuse it to resume
    -m             sweep over lists; hydra/launcher=joblib runs jobs in parallel

    trp search_space=transnas_micro task=jigsaw
    trp -m model=trp,forest seed=0,1,2
    trp --cfg job      prints every setting; --hydra-help lists the other flags
