"""Every number that turns a float graph into its INT8 form, apart from the graph itself."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from narrowgauge.common.array_files import load_arrays, save_arrays

FORMAT_VERSION = 1
LOWEST, HIGHEST = -128, 127
# TensorRT multiplies scales together, and the product of two of these is still a normal float.
LEAST_SCALE = 1e-18


@dataclass(frozen=True)
class Grid:
    """An activation `x` is quantised as `x * factors - offsets`, with one symmetric scale.

    Both arrays have a value for each channel, shaped to broadcast against `x`.
    """

    scale: float
    factors: np.ndarray | None = None
    offsets: np.ndarray | None = None

    def levels(self, values: np.ndarray) -> np.ndarray:
        """The nearest integers, before they are clipped to int8."""
        if self.factors is not None:
            values = values * self.factors
        if self.offsets is not None:
            values = values - self.offsets
        return np.asarray(np.rint(values / np.float32(self.scale)))

    def extent(self) -> tuple[float, float]:
        """The least and the greatest `x` that any channel can hold."""
        offsets = 0 if self.offsets is None else self.offsets
        factors = 1 if self.factors is None else self.factors
        low, high = ((level * self.scale + offsets) / factors for level in (LOWEST, HIGHEST))
        return float(np.min(low)), float(np.max(high))


@dataclass(frozen=True)
class Weights:
    """A layer's int8 weights, for an input that has been through its grid."""

    tensor: str
    integers: np.ndarray
    scales: np.ndarray
    techniques: tuple[str, ...]
    correction: np.ndarray | None = None  # to add to the bias; it makes up for the offsets too
    # What reconstruction added to the float weights and bias, to make up for earlier layers.
    weight_makeup: np.ndarray | None = None
    bias_makeup: np.ndarray | None = None


@dataclass(frozen=True)
class Scheme:
    grids: dict[str, Grid] = field(default_factory=dict)  # by tensor
    layers: dict[str, Weights] = field(default_factory=dict)  # by node
    kept_in_fp16: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def only(self, names: Collection[str]) -> "Scheme":
        """The scheme with only these layers in INT8."""
        layers = {name: weights for name, weights in self.layers.items() if name in names}
        return Scheme(self.grids, layers)

    def save(self, path: Path) -> None:
        header: dict[str, object] = {"kept_in_fp16": self.kept_in_fp16, "warnings": self.warnings}
        arrays = {}
        for kind, items in (("grids", self.grids), ("layers", self.layers)):
            header[kind] = entries = {name: dict(vars(item)) for name, item in items.items()}
            for index, entry in enumerate(entries.values()):
                for key in [key for key in entry if isinstance(entry[key], np.ndarray)]:
                    arrays[f"{kind}.{index}.{key}"] = entry.pop(key)
        save_arrays(path, FORMAT_VERSION, header, arrays)

    @classmethod
    def load(cls, path: Path) -> "Scheme":
        header, arrays = load_arrays(path, FORMAT_VERSION)
        entries = {kind: list(header[kind].values()) for kind in ("grids", "layers")}
        for name, array in arrays.items():
            kind, index, key = name.split(".")
            entries[kind][int(index)][key] = array
        return cls(
            {name: Grid(**entry) for name, entry in header["grids"].items()},
            {name: Weights(**entry) for name, entry in header["layers"].items()},
            tuple(header["kept_in_fp16"]),
            tuple(header["warnings"]),
        )
