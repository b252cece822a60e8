# The files under schema/, and one file for each metric, are generated in trp_lightning/cli/config.py.
defaults:
  - _self_
  - schema/study@_here_  # seed
  - metric: default
  - model: trp
  - budget: chebyshev
  - evaluator: benchmark
  - goal: rank
  - recipe: paper
  - trainer: default
  - engine: joblib
  - logger: csv
  - experiment: null
  - override hydra/help: trp
  - override hydra/job_logging: plain
  - override hydra/hydra_logging: plain

search_space: nasbench201  # a built-in name, or your own YAML file
task: null  # null is the space's first
direction: null  # maximize or minimize, or by name: {accuracy: maximize}. Known for evaluator=benchmark and train
limits: null  # by name, the most allowed or [low, high]: {latency: 5}
measure: null  # by name, a result that needs no training: {latency: cpu}, a device or file.py:function
batch: null  # architectures a round; null is 4 when ranking and 1 when searching
workers: null  # processes that train at once; null is one, or one for each of trainer.devices
storage: null  # a folder or database URL that several commands share; null is the run's own folder
steps: null  # the length of a full training, which allows early stopping; a search with evaluator=train takes its epochs
earlier: []  # studies of other tasks: run folders, saved files or results files
source_tasks: []  # the same, and also other tasks of the benchmark
max_params: null
max_flops: null
is_cost: null  # true trains cells apart that differ only in dead edges; null is true when minimising, or with several results
backfill: null  # for each choice that the space has gained, the value that the stored trials had

metric:
  source: default
  only: {}
  path: null
  sample_size: null  # networks scored for pretraining; null is as many as take about a minute

retrain:  # with evaluator=train: train the best predicted again, and export the winner
  top: 0
  recipe: retrain

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    passwords:
      _target_: trp_lightning.cli.passwords.PasswordFilter
    sweep:
      _target_: trp_lightning.cli.command.SweepStart
  job:
    name: trp
    chdir: false
