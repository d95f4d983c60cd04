_target_: narrowgauge.targets.TextRecognition
