# The paper labels a candidate with 50 epochs at batch 64. The other values are DARTS's.
epochs: 50
batch_size: 64
train_images: null  # train on at most this many; null is all
learning_rate: 0.025  # of SGD, falling to 0 on a cosine
momentum: 0.9
weight_decay: 0.0003
clip_norm: 5.0
crop_padding: 4
flip: true
cutout: 16  # side of the blanked square in pixels

# DARTS only
width: 36
depth: 20
auxiliary_weight: 0.4
drop_path: 0.2  # rises from 0 to this

# Speed; auto chooses by device
precision: auto  # or 32-true, bf16-mixed, 16-mixed
channels_last: auto
compile: auto
