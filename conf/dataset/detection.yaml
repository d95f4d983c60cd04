# Each split is a folder or list of images with YOLO labels, or a COCO JSON file.
_target_: narrowgauge.targets.Detection
calibration: null
evaluation: ???
