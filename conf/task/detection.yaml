_target_: narrowgauge.targets.BoxDetection
