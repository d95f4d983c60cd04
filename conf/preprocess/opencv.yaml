# cv2.imread and cv2.resize, then x/255.
_target_: narrowgauge.targets.Recipe
resize: stretch
interpolation: opencv_linear
channels: bgr
