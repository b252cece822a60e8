# DCLP: pretrained without labels or metrics, by contrasting edited graphs; finetuned with ListMLE.
_target_: trp_lightning.predictors.baselines.self_supervised.DCLP
width: 48
pretrain: true
pretrain_steps: 500
pretrain_rate: 0.003
pretrain_seed: 0
finetune_steps: 100
finetune_rate: 0.0003
