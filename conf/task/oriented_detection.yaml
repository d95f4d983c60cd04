_target_: narrowgauge.targets.OrientedDetection
