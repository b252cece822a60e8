# Boosted trees on the one-hot code and the zero-shot metrics (Suite-Zero). Needs the xgboost extra.
_target_: trp_lightning.predictors.baselines.regressors.XGBoost
