# Train each candidate; its label is the validation accuracy in percent.
_target_: trp_lightning.evaluators.train.TrainEvaluator
recipe: ${recipe}
data: null  # a folder or archive of class folders, or CIFAR's binary archive; null downloads the task's CIFAR
image_size: null  # images are cropped to a square and scaled to this; null is the space's input shape, or 32
validation: 0.1  # the share of each class held out of the training images, unless the data has val/
devices: ${trainer.devices}
seed: 0  # of the trainings; the validation split never changes
stop_early: true  # when searching, or when ranking with steps; false finishes every training
