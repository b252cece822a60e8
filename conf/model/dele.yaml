# DELE: an expert for each zero-shot metric, mixed by a gate.
_target_: trp_lightning.predictors.baselines.supervised.DELE
width: 48
pretrain: true
pretrain_steps: 500
pretrain_rate: 0.003
pretrain_seed: 0
finetune_steps: 30
finetune_rate: 0.001
