# The data.yaml that a YOLO was trained with: `train` calibrates, and `val` evaluates.
_target_: narrowgauge.targets.Ultralytics
path: ???
default_preprocess: ultralytics
