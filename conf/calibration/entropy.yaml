_target_: narrowgauge.targets.Entropy
