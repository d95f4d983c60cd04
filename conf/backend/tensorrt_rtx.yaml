_target_: narrowgauge.targets.TensorRT
library: tensorrt_rtx
