# ReNAS: a pairwise hinge on the graph, parameters and FLOPs. It has no pretraining.
_target_: trp_lightning.predictors.baselines.supervised.ReNAS
width: 48
finetune_steps: 30
finetune_rate: 0.001
