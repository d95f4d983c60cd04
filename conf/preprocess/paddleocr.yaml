# PaddleOCR's recognisers: 48 high, padded on the right to 320, as BGR from -1 to 1.
_target_: narrowgauge.targets.Recipe
resize: fit_height
size: [48, 320]
interpolation: opencv_linear
scale: 127.5
mean: 1
channels: bgr
