# Looks labels up in the search space's published benchmark.
_target_: trp_lightning.evaluators.tables.benchmark_evaluator
path: null  # the owners' own file or folder, in place of the public copy (docs/data.md)
