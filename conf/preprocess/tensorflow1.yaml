# Arm NN's TensorFlow 1 models: stretched, and scaled to -1..1.
_target_: narrowgauge.targets.Recipe
resize: stretch
interpolation: tensorflow1_bilinear
scale: 127.5
mean: 1
layout: hwc
