"""From images and a vision model to INT8 TensorRT engines and their accuracy.

`__all__` is the public API. Its names load on first use, so that importing the package is quick.
"""

from typing import TYPE_CHECKING

from narrowgauge.lazy import lazy_names

if TYPE_CHECKING:
    from narrowgauge.data.batch_stream import BatchStream
    from narrowgauge.data.recipe import pack_pixels
    from narrowgauge.errors import NarrowgaugeError
    from narrowgauge.project.runner import run_stage

__all__ = ["BatchStream", "NarrowgaugeError", "pack_pixels", "run_stage"]
__getattr__ = lazy_names(
    {
        "BatchStream": "data.batch_stream",
        "NarrowgaugeError": "errors",
        "pack_pixels": "data.recipe",
        "run_stage": "project.runner",
    }
)
