# Small enough for a laptop. Its accuracies are far below a full training's.
epochs: 3
batch_size: 64
train_images: 5000  # train on at most this many; null is all
learning_rate: 0.1  # of SGD, falling to 0 on a cosine
momentum: 0.9
weight_decay: 0.0003
clip_norm: 5.0
crop_padding: 4
flip: true
cutout: 0  # side of the blanked square in pixels

# DARTS only
width: 8
depth: 5
auxiliary_weight: 0.0
drop_path: 0.0  # rises from 0 to this

# Speed; auto chooses by device
precision: auto  # or 32-true, bf16-mixed, 16-mixed
channels_last: auto
compile: auto
