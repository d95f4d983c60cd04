_target_: narrowgauge.targets.Percentile
percentile: 99.99
