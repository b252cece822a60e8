# The default: a Gaussian process and a few trees on the pretrained encoder's predicted metrics.
defaults: [/schema/trp@_here_, _self_]
_target_: trp_lightning.predictors.trp.TRP
