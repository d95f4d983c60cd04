_target_: narrowgauge.targets.Max
