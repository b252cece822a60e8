# Writes logs/metrics.csv in the run's folder.
_target_: lightning.pytorch.loggers.CSVLogger
name: logs
version: ""
