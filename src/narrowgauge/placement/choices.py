"""The placements that `lint` and the Python API know by name. A project has `conf/tuned_for/`."""

from narrowgauge.placement.dla import ForDla
from narrowgauge.placement.placement import Placement
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.placement.tensorrt_rtx import ForTensorRTRTX

PLACEMENTS: dict[str, Placement] = {
    "tensorrt": ForTensorRT(),
    "tensorrt_rtx": ForTensorRTRTX(),
    "dla": ForDla(),
}
