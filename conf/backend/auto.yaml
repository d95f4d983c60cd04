_target_: narrowgauge.targets.AutoBackend
