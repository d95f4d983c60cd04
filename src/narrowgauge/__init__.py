"""From images and a vision model to INT8 TensorRT engines and their accuracy.

`__all__` is the public API. Its names load on first use, so that importing the package is quick.
"""

from typing import TYPE_CHECKING

from narrowgauge.common.lazy import lazy_names

if TYPE_CHECKING:
    from narrowgauge.api import evaluate_model, quantize_model, report_model
    from narrowgauge.common.errors import NarrowgaugeError
    from narrowgauge.data.recipe import pack_pixels
    from narrowgauge.data.stored.batch_stream import BatchStream
    from narrowgauge.models.wts import read_wts, write_wts
    from narrowgauge.pipeline.runner import run_stage

__all__ = [
    "BatchStream",
    "NarrowgaugeError",
    "evaluate_model",
    "pack_pixels",
    "quantize_model",
    "read_wts",
    "report_model",
    "run_stage",
    "write_wts",
]
__getattr__ = lazy_names(
    {
        "BatchStream": "data.stored.batch_stream",
        "NarrowgaugeError": "common.errors",
        "evaluate_model": "api",
        "quantize_model": "api",
        "report_model": "api",
        "pack_pixels": "data.recipe",
        "read_wts": "models.wts",
        "write_wts": "models.wts",
        "run_stage": "pipeline.runner",
    }
)
