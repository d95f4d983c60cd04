# TCBNN's ImageNet: short side 256, centre crop 224.
_target_: narrowgauge.targets.Recipe
resize: centre_crop
size: 224
crop_fraction: 0.875
crop_rounding: down
interpolation: tcbnn_bilinear
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
channels: rgb
layout: chw
