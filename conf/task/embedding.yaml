_target_: narrowgauge.targets.Embedding
