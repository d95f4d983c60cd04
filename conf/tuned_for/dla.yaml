_target_: narrowgauge.targets.ForDla
