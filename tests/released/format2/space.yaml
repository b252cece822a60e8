choices: {depth: [1, 2, 3, 4, 5], width: [4, 8, 16, 32], act: [relu, tanh, sigmoid]}
build: task.py:build_network
input_shape: [5]
