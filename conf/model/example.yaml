_target_: narrowgauge.targets.Example
default_preprocess: mnist
