"""Which jobs the benchmark runs. Each function measures one part, and returns its rows."""

from argparse import Namespace
from itertools import product

import pandas as pd

from experiments.harness import measure
from experiments.suite import peer_runs, peers, runs, stress
from experiments.suite.runs import HEADLINE
from experiments.suite.tasks import BUILT_IN, FAMILIES, GRIDS, SIZED, TASKS

QUICK = {"bert": TASKS["bert"], "transnas_macro": TASKS["transnas_macro"][:1]}
ABLATIONS = [{"lambda1": 0}, {"lambda2": 0}, {"lambda2": 20}]
STRESS_RUNS, STOP_RUNS = 4, 2  # for each seed
FRESH = 3000  # added to the seeds of the estimate and the rule, whose constants have seen the usual ones


def _tasks(chosen: Namespace, families: dict = TASKS) -> list[dict]:
    tasks = [(f, t) for f, own in (QUICK if chosen.quick else TASKS).items() if f in families for t in own]
    return [{"family": f, "task": t, "seed": seed} for seed in chosen.seeds for f, t in tasks]


def _both_ways(jobs: list[dict]) -> list[dict]:
    """From the choices alone and, where the task has them, with ``build`` or sizes."""
    return [job | {"sized": sized} for job in jobs for sized in (False, True)[: 1 + (job["family"] in SIZED)]]


def _sizes(chosen: Namespace) -> list[int]:
    return [HEADLINE] if chosen.quick else list(peer_runs.SIZES)


def _evaluations(chosen: Namespace) -> int:
    return 12 if chosen.quick else peer_runs.EVALUATIONS[-1]


def peer_ranks(chosen: Namespace) -> pd.DataFrame:
    """BoTorch's default fit is slow, so it runs at one size."""
    jobs = [
        job | {"method": method, "sizes": [HEADLINE] if method == "BoTorch GP" else _sizes(chosen)}
        for job, method in product(_both_ways(_tasks(chosen, FAMILIES | GRIDS)), peers.REGRESSORS)
    ]
    return measure("suite_peers_rank", peer_runs.rank, jobs, chosen)


def peer_searches(chosen: Namespace) -> pd.DataFrame:
    jobs = [
        job | {"method": method, "evaluations": _evaluations(chosen)}
        for job in _tasks(chosen)
        for method in peer_runs.searchers(job["family"])
    ]
    return measure("suite_peers_search", peer_runs.search, jobs, chosen).assign(sized=False)


def own_ranks(chosen: Namespace) -> pd.DataFrame:
    jobs = [job | {"at_least": _sizes(chosen)[-1]} for job in _both_ways(_tasks(chosen))]
    return measure("suite_rank", runs.rank, jobs, chosen)


def own_stops(chosen: Namespace) -> pd.DataFrame:
    """Up to the rule's stop, and at least to the size of the fixed budget that it is compared with."""
    first = chosen.seeds[0] + FRESH
    count = 1 if chosen.quick else STOP_RUNS * len(chosen.seeds)
    fresh = Namespace(quick=chosen.quick, seeds=range(first, first + count))
    jobs = [job | {"at_least": 44} for job in _both_ways(_tasks(fresh, FAMILIES | BUILT_IN))]
    return measure("suite_stops", runs.rank, jobs, chosen)


def given_ranks(chosen: Namespace) -> pd.DataFrame:
    """The models that read our features, with all that a task has to give."""
    jobs = []
    for own in own_ranks(chosen).dropna(subset="chosen").itertuples():
        if own.family not in GRIDS and own.sized == (own.family in SIZED):
            job = {key: getattr(own, key) for key in ("family", "task", "seed", "sized", "chosen")}
            for model in "gp", "forest", "trp":
                is_curve = model == "gp" or (model == "forest" and own.family in BUILT_IN)
                jobs.append(job | {"model": model, "sizes": _sizes(chosen)[-3:] if is_curve else [HEADLINE]})
    return measure("suite_rank_given", runs.rank_given, jobs, chosen)


def own_searches(chosen: Namespace) -> pd.DataFrame:
    jobs = [job | {"method": "trp"} for job in _both_ways(_tasks(chosen))]
    jobs += [
        job | {"sized": False, "method": method}
        for job, method in product(_tasks(chosen, {"nasbench201": ()}), list(runs.SEARCH_MODELS)[1:])
    ]
    return measure(
        "suite_search", runs.search, [job | {"evaluations": _evaluations(chosen)} for job in jobs], chosen
    )


def ablations(chosen: Namespace) -> pd.DataFrame:
    """Without ``build`` or sizes there is no pretraining, and so no use for lambda1."""
    jobs = [
        job | {"sized": job["family"] in SIZED, "options": options}
        for job, options in product(_tasks(chosen, FAMILIES), ABLATIONS)
        if job["family"] in SIZED or "lambda1" not in options
    ]
    return measure("suite_ablations", runs.ablation, jobs, chosen)


def stress_ranks(chosen: Namespace) -> pd.DataFrame:
    first = chosen.seeds[0] + FRESH
    seeds = range(first, first + (1 if chosen.quick else STRESS_RUNS * len(chosen.seeds)))
    kinds = ["a diverging half"] if chosen.quick else stress.KINDS
    return measure(
        "suite_stress", stress.rank, [{"kind": k, "seed": s} for s in seeds for k in kinds], chosen
    )


def noisy_picks(chosen: Namespace) -> pd.DataFrame:
    jobs = [
        {"task": task, "seed": seed, "design": design}
        for seed, task, design in product(chosen.seeds, GRIDS["hpobench"], stress.DESIGNS)
    ]
    return measure("suite_noisy", stress.noisy_picks, jobs[:1] if chosen.quick else jobs, chosen)


def step_times(chosen: Namespace) -> pd.DataFrame:
    families = ["transnas_macro"] if chosen.quick else ["nasbench201", *GRIDS]
    jobs = [{"family": f, "task": TASKS[f][0], "seed": s} for s in chosen.seeds[:2] for f in families]
    return measure(
        "suite_steps", runs.step_time, [job | {"evaluations": _evaluations(chosen)} for job in jobs], chosen
    )
