_target_: narrowgauge.targets.Restoration
