# Spend every one of goal.evaluations on finding the best.
defaults: [/schema/search@_here_, _self_]
