# The paper as written. It gives the two lambdas; the other values are our choice.
defaults: [/schema/trp_paper@_here_, _self_]
_target_: trp_lightning.predictors.paper.PaperTRP
relative: true
width: 128
pretrain_steps: 500
tuned: all  # what finetuning changes: all or head
finetune_steps: 30
finetune_rate: 0.003
