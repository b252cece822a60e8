# Stop at a number of labels.
defaults: [/schema/fixed@_here_, _self_]
_target_: trp_lightning.study.budget.FixedBudget
