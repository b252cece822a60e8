choices: {depth: [1, 2, 3], width: [4, 8, 16, 32], norm: [yes, no, None]}
build: task.py:build
input_shape: [5]
