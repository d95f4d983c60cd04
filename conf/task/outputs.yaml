_target_: narrowgauge.targets.Outputs
