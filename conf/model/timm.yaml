_target_: narrowgauge.targets.Timm
name: ???
