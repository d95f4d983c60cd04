# Bytes as they are, with no resizing: TCBNN's raw MNIST and CIFAR-10, and Arm NN's CIFAR-10.
_target_: narrowgauge.targets.Recipe
scale: 1
