_target_: narrowgauge.targets.TensorRT
library: tensorrt
