"""The placement that each value of `tuned_for` names."""

from narrowgauge.placement.placement import Placement
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.placement.tensorrt_rtx import ForTensorRTRTX

PLACEMENTS: dict[str, Placement] = {each.name: each for each in (ForTensorRT(), ForTensorRTRTX())}
