# Scales from a TensorRT calibration cache. It needs no calibration images.
_target_: narrowgauge.targets.Cache
path: ???
