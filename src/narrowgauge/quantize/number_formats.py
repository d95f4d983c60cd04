"""The number formats that a layer can be quantised to: each one's type, range and rounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

_EXPONENT_MASK = 0x7F800000  # of a float32


@dataclass(frozen=True)
class NumberFormat:
    """A way to store values as levels, which a scale multiplies.

    Levels are `finest_step` apart. Those of a floating-point format spread out as they grow, by
    `relative_step` times the power of two below them.
    """

    name: str
    onnx_type: ir.DataType
    lowest: int
    highest: int
    finest_step: float = 1.0
    relative_step: float = 0.0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.onnx_type.numpy()

    @property
    def is_floating(self) -> bool:
        return self.relative_step > 0

    @property
    def steps(self) -> int:
        """How many steps lie between the lowest whole level and the highest."""
        return self.highest - self.lowest

    def round(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The nearest levels, as floats, whether or not they are within the range."""
        if not self.is_floating:
            return np.asarray(np.rint(values, out=out))
        bits = np.asarray(values, np.float32).view(np.int32)
        powers_of_two = (bits & _EXPONENT_MASK).view(np.float32)
        steps = np.maximum(powers_of_two * self.relative_step, self.finest_step)
        return np.asarray(np.multiply(np.rint(values / steps), steps, out=out))

    def saturate(self, values: np.ndarray) -> None:
        """Turn activations into their levels in place, as a Q node does."""
        self.round(np.clip(values, self.lowest, self.highest, out=values), out=values)

    def stored_weights(self, values: np.ndarray) -> np.ndarray:
        """The nearest levels in the format's own type. Weights keep to a symmetric range."""
        return np.asarray(self.round(np.clip(values, -self.highest, self.highest)), self.dtype)


INT8 = NumberFormat("int8", ir.DataType.INT8, lowest=-128, highest=127)
# E4M3: three bits after the point, and normal numbers down to 2**-6.
FP8 = NumberFormat(
    "fp8",
    ir.DataType.FLOAT8E4M3FN,
    lowest=-448,
    highest=448,
    finest_step=2**-9,
    relative_step=2**-3,
)
# By the names that a stored scheme and `precisions` have.
NUMBER_FORMATS = {each.name: each for each in (INT8, FP8)}


def format_stored_as(dtype: np.dtype[Any]) -> NumberFormat:
    return next(each for each in NUMBER_FORMATS.values() if each.dtype == dtype)
