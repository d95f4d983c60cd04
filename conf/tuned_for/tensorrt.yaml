_target_: narrowgauge.targets.ForTensorRT
