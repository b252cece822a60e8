# Treats your complete file of results as a benchmark. Needs `direction`.
_target_: trp_lightning.evaluators.tables.table_evaluator
path: null  # a CSV file
arch_column: arch
value_column: value
step_column: auto  # of a learning curve's steps; null makes each row a run
run_column: null  # distinguishes repeated runs of an architecture
split: null  # the value of the split column whose rows are read
short_runs: null  # complete or stopped: the state of runs that end early and have none
check_scale: true  # false accepts results that appear to be in two units
