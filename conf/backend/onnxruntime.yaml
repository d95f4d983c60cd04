_target_: narrowgauge.targets.OnnxRuntime
