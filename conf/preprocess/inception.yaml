# Google's Inception and MobileNet: stretched by Pillow's bilinear, and scaled to -1..1.
_target_: narrowgauge.targets.Recipe
resize: stretch
interpolation: pillow_bilinear
scale: 127.5
mean: 1
