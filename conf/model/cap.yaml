# CAP: pretrained without labels or metrics, by matching subgraphs to their contexts.
_target_: trp_lightning.predictors.baselines.self_supervised.CAP
width: 48
pretrain: true
pretrain_steps: 500
pretrain_rate: 0.003
pretrain_seed: 0
finetune_steps: 30
finetune_rate: 0.03
