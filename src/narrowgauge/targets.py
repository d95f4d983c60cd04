"""The classes that `_target_` names in `conf/`, and the bases for classes of a user's own.

Projects store these names, so they stay put when the code behind them moves.
"""

from narrowgauge.common.lazy import lazy_names

_MODULES = {
    "Dataset": "data.dataset",
    "Sample": "data.dataset",
    "SampleSet": "data.dataset",
    "Mnist": "data.mnist",
    "FashionMnist": "data.mnist",
    "Cifar10": "data.cifar",
    "Cifar100": "data.cifar",
    "Images": "data.image_dataset",
    "Arrays": "data.arrays",
    "Detection": "data.detection_dataset",
    "Box": "data.dataset",
    "Batches": "data.batch_dataset",
    "Recipe": "data.recipe",
    "ModelSource": "models.source",
    "Example": "models.onnx_file",
    "OnnxFile": "models.onnx_file",
    "Darknet": "models.darknet.source",
    "Timm": "models.timm_model",
    "RangeMethod": "quantize.ranges",
    "Calibration": "quantize.ranges",
    "Cache": "quantize.cached_scales",
    "Max": "quantize.ranges",
    "Percentile": "quantize.ranges",
    "Mse": "quantize.ranges",
    "Entropy": "quantize.ranges",
    "Auto": "quantize.auto.method",
    "Backend": "backends.backend",
    "Built": "backends.backend",
    "AutoBackend": "backends.auto",
    "OnnxRuntime": "backends.backend",
    "TensorRT": "backends.tensorrt",
    "Placement": "placement.placement",
    "ForTensorRT": "placement.tensorrt",
    "ForTensorRTRTX": "placement.tensorrt_rtx",
    "Task": "evaluation.task",
    "Metric": "evaluation.metric",
    "Marks": "evaluation.task",
    "Changes": "evaluation.task",
    "ChangedSample": "evaluation.task",
    "AutoTask": "tasks.auto",
    "Classification": "tasks.classification",
    "BoxDetection": "tasks.detection",
    "Outputs": "tasks.outputs",
    "Location": "common.setting_types",
}
__all__ = list(_MODULES)
__getattr__ = lazy_names(_MODULES)
