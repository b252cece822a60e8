# Workers are SLURM jobs, submitted by submitit. Add its other parameters as in +engine.account=lab.
_target_: trp_lightning.study.engines.slurm_engine
partition: null
gpus_per_node: 1  # null asks for none
cpus_per_task: null
mem: null  # such as 32G
time: 240  # minutes, after which a worker is requeued
