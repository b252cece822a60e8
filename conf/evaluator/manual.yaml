# You train. Each run reads your results so far and writes next.csv; your file is never written to.
_target_: trp_lightning.evaluators.tables.ManualEvaluator
path: null
arch_column: arch
value_column: value
step_column: auto  # of a learning curve's steps; null makes each row a run
run_column: null  # distinguishes repeated runs of an architecture
split: null  # the value of the split column whose rows are read
short_runs: null  # complete or stopped: the state of runs that end early and have none
check_scale: true  # false accepts results that appear to be in two units
