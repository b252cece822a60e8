# The 13 Suite-Zero metrics, computed on a real batch and the full-size network. Needs evaluator=train.
source: classic
