_target_: narrowgauge.targets.OpticalFlow
