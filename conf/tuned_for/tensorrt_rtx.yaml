_target_: narrowgauge.targets.ForTensorRTRTX
