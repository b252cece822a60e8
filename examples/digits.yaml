# 480 small convolutional networks for scikit-learn's 8 x 8 digits.
choices:
  depth: [1, 2, 3, 4]
  width: [4, 8, 12, 16, 24]
  kernel: [1, 3]
  act: [relu, gelu, tanh]
  norm: [true, false]
  skip: [true, false]
build: digits.py:build
input_shape: [1, 8, 8]
