"""Building for a Jetson's DLA, which takes no strongly typed network and no Q/DQ."""

from typing import Any

from narrowgauge.backends.implicit import ImplicitModel
from narrowgauge.backends.library import Library
from narrowgauge.common.errors import NarrowgaugeError

_HIGHEST_LEVEL = 127


def require_dla(library: Library, builder: Any, core: int) -> None:
    # Only the versions that have the flag INT8 take scales for a float graph.
    cores = builder.num_DLA_cores if hasattr(library.trt.BuilderFlag, "INT8") else 0
    if core >= cores:
        raise NarrowgaugeError(
            f"backend.dla_core is {core}, and {library.name} finds {cores} DLA cores here. Build "
            "on a Jetson that has a DLA, with TensorRT 10.0 to 10.7; or set backend.dla_core=null."
        )


def place_on_dla(library: Library, config: Any, core: int) -> None:
    trt = library.trt
    config.default_device_type = trt.DeviceType.DLA
    config.DLA_core = core
    config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    config.set_flag(trt.BuilderFlag.FP16)


def set_scales(library: Library, network: Any, config: Any, implicit: ImplicitModel) -> None:
    """Tell the builder what a calibration cache and trtexec's --layerPrecisions would."""
    trt = library.trt
    config.set_flag(trt.BuilderFlag.INT8)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    for layer in map(network.get_layer, range(network.num_layers)):
        tensors += map(layer.get_output, range(layer.num_outputs))
        if layer.name in implicit.float_layers:
            layer.precision = trt.float16
    for tensor in (each for each in tensors if each.name in implicit.scales):
        reach = _HIGHEST_LEVEL * implicit.scales[tensor.name]
        if not tensor.set_dynamic_range(-reach, reach):
            raise library.failure(f"give {tensor.name!r} a range", "Calibrate again.")
