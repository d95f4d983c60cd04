_target_: narrowgauge.targets.Pose
