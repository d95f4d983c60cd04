_target_: narrowgauge.targets.Mse
