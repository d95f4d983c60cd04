_target_: narrowgauge.targets.AutoTask
