# Arm NN's Caffe models: x - mean, in BGR. Give the model's own mean, in RGB order.
_target_: narrowgauge.targets.Recipe
resize: stretch
interpolation: stb
scale: 1
mean: ???
channels: bgr
