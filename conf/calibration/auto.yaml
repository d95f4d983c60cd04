_target_: narrowgauge.targets.Auto
