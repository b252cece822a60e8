# A random forest on graph features and the zero-shot metrics (GRAF), with random labels.
_target_: trp_lightning.predictors.baselines.regressors.Forest
