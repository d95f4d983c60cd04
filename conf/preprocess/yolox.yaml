# YOLOX: scaled to fit at the top left, as BGR from 0 to 255.
_target_: narrowgauge.targets.Recipe
resize: top_left
interpolation: opencv_linear
pad: 114
scale: 1
channels: bgr
