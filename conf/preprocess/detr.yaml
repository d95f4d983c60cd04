# DETR at a fixed size: stretched, with ImageNet's mean and std.
_target_: narrowgauge.targets.Recipe
resize: stretch
interpolation: pillow_bilinear
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
channels: rgb
