# InsightFace's SCRFD: scaled to fit at the top left, as RGB, (x - 127.5) / 128.
_target_: narrowgauge.targets.Recipe
resize: top_left
interpolation: opencv_linear
pad: 0
scale: 1
mean: 127.5
std: 128
channels: rgb
