# A stock Gaussian process on the same metrics and features as trp, with random labels.
_target_: trp_lightning.predictors.baselines.regressors.StockGP
