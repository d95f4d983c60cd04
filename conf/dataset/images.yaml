# Each split is a list, a folder, or a zip or tar archive.
_target_: narrowgauge.targets.Images
calibration: null
evaluation: ???
