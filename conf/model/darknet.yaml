# @package _global_
model:
  _target_: narrowgauge.targets.Darknet
  cfg: ???
  # A .weights or a .wts file.
  weights: ???
detection:
  layout: yolov5
