_target_: narrowgauge.targets.Heads
