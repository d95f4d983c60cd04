_target_: narrowgauge.targets.Classification
