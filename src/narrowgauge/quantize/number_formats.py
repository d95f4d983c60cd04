"""The number formats that a layer can be quantised to: each one's type, range and rounding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir


@dataclass(frozen=True)
class NumberFormat:
    """A way to store values as levels, which a scale multiplies. These are whole numbers."""

    name: str
    onnx_type: ir.DataType
    lowest: int
    highest: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.onnx_type.numpy()

    @property
    def steps(self) -> int:
        """How many steps lie between the lowest level and the highest."""
        return self.highest - self.lowest

    def round(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The nearest levels, as floats, whether or not they are within the range."""
        return np.asarray(np.rint(values, out=out))

    def saturate(self, values: np.ndarray) -> None:
        """Turn activations into their levels in place, as a Q node does."""
        np.clip(self.round(values, out=values), self.lowest, self.highest, out=values)

    def stored_weights(self, values: np.ndarray) -> np.ndarray:
        """The nearest levels in the format's own type. Weights keep to a symmetric range."""
        return np.asarray(np.clip(self.round(values), -self.highest, self.highest), self.dtype)


INT8 = NumberFormat("int8", ir.DataType.INT8, lowest=-128, highest=127)
# By the names that a stored scheme has.
NUMBER_FORMATS = {INT8.name: INT8}


def format_stored_as(dtype: np.dtype[Any]) -> NumberFormat:
    return next(each for each in NUMBER_FORMATS.values() if each.dtype == dtype)
