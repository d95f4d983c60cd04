# TensorRT's SSD sample: 300x300 images, 2x/255 - 1.
_target_: narrowgauge.targets.Recipe
size: 300
scale: 127.5
mean: 1
channels: rgb
layout: chw
