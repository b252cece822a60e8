# @package _global_
# The paper's protocol on DARTS: train as many as the budget rule asks, rank 10,000 samples, retrain the top 5.
# It takes GPU-days.
defaults:
  - override /evaluator: train
  - override /recipe: paper
  - override /goal: top

search_space: darts
goal:
  extra: 0
retrain:
  top: 5
  recipe: retrain
