_target_: narrowgauge.targets.Depth
