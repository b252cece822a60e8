choices: {width: [1, 2, 3, 4]}
build: task.py:build_image_network
input_shape: [3, 8, 8]
