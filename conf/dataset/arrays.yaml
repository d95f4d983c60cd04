# Each split is a .npy file of uint8 images or of ready-made float tensors.
_target_: narrowgauge.targets.Arrays
calibration: null
evaluation: ???
calibration_labels: null
evaluation_labels: null
