# Arch-Graph: a pairwise classifier, pretrained on true results of the tasks in source_tasks.
_target_: trp_lightning.predictors.baselines.supervised.ArchGraph
width: 48
source_labels: 50  # read from each source task, on top of the run's own labels
pretrain: true
pretrain_steps: 150
pretrain_rate: 0.003
pretrain_seed: 0
finetune_steps: 30
finetune_rate: 0.003
