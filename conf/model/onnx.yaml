_target_: narrowgauge.targets.OnnxFile
path: ???
