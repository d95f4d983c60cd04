# Each split is a folder of .batch files, whose tensors are used as they are.
_target_: narrowgauge.targets.Batches
default_preprocess: plain
calibration: null
evaluation: ???
