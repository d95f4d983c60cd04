_target_: narrowgauge.targets.LocalDevice
