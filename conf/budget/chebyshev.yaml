# Stop once one more label would add at most omega to Kendall's tau.
defaults: [/schema/chebyshev@_here_, _self_]
_target_: trp_lightning.study.budget.ChebyshevBudget
