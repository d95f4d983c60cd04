# YOLO, stretched: x/255.
_target_: narrowgauge.targets.Recipe
resize: stretch
interpolation: opencv_linear
layout: chw
