# TensorRT's MNIST sample: x/255.
_target_: narrowgauge.targets.Recipe
scale: 255
layout: chw
