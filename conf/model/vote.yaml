# The vote of the zero-shot metrics. It reads no label.
_target_: trp_lightning.predictors.baselines.regressors.Vote
