# TCBNN's raw ImageNet bytes. narrowgauge.pack_pixels gives their packed form.
_target_: narrowgauge.targets.Recipe
resize: stretch
size: 224
interpolation: nearest
scale: 1
channels: rgb
