# One Weights & Biases run for each job. logs/metrics.csv is written too.
_target_: trp_lightning.report.wandb_logger.WandbAndCSVLogger
mode: ${oc.env:WANDB_MODE,online}  # offline needs no account and uploads nothing
project: trp-lightning
entity: null  # null is your default
group: null  # null is the sweep's folder
name: null  # null is the job's overrides
