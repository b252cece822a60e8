# Trains your LightningModule. Needs `direction`.
_target_: trp_lightning.evaluators.lightning_evaluator
module: null  # file.py:name of a class or function that makes it from the chosen values
data: null  # the same for its LightningDataModule
monitor: null  # the name under which it logs the result, or a list of names
trainer:  # add any option of Lightning's Trainer, as in +evaluator.trainer.precision=bf16-mixed
  max_epochs: null
seed: 0  # of the trainings
stop_early: true  # when searching; false finishes every training
keep_all: false  # true keeps every training's weights, and not only the best
