"""Every number that turns a float graph into its quantised form, apart from the graph itself."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from narrowgauge.common.array_files import load_arrays, save_arrays
from narrowgauge.common.stored_format import Content, StoredFormat
from narrowgauge.quantize.number_formats import INT8, NUMBER_FORMATS, NumberFormat

# TensorRT multiplies scales together, and the product of two of these is still a normal float.
LEAST_SCALE = 1e-18


def _name_the_number_formats(content: Content) -> None:
    """Version 1 had only INT8."""
    for entry in (*content["grids"].values(), *content["layers"].values()):
        entry["number_format"] = INT8.name


FORMAT = StoredFormat([_name_the_number_formats])


@dataclass(frozen=True)
class Grid:
    """The values that an activation can take once it is quantised.

    An activation `x` is quantised as `x * factors - offsets`, with one symmetric scale. The factors
    are those of cross-layer equalisation, and the offsets stand in for a zero point.

    Both arrays have a value for each channel, shaped to broadcast against `x`.
    """

    scale: float
    factors: np.ndarray | None = None
    offsets: np.ndarray | None = None
    number_format: NumberFormat = field(kw_only=True)

    def levels(self, values: np.ndarray) -> np.ndarray:
        """The nearest levels, before they are clipped to the format's range."""
        if self.factors is not None:
            values = values * self.factors
        if self.offsets is not None:
            values = values - self.offsets
        return self.number_format.round(values / np.float32(self.scale))

    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        offsets = 0 if self.offsets is None else self.offsets
        factors = 1 if self.factors is None else self.factors
        low = (self.number_format.lowest * self.scale + offsets) / factors
        high = (self.number_format.highest * self.scale + offsets) / factors
        return np.asarray(low), np.asarray(high)

    def extent(self) -> tuple[float, float]:
        """The least and the greatest `x` that any channel can hold."""
        low, high = self._ends()
        return float(low.min()), float(high.max())

    def reaches(self) -> tuple[float, float]:
        """The greatest magnitude that the narrowest channel can hold, and that the widest can."""
        low, high = self._ends()
        reach = np.maximum(-low, high)
        return float(reach.min()), float(reach.max())


@dataclass(frozen=True)
class Weights:
    """A layer's quantised weights, for an input that has been through its grid."""

    tensor: str
    integers: np.ndarray
    scales: np.ndarray
    techniques: tuple[str, ...]
    correction: np.ndarray | None = None  # to add to the bias; it makes up for the offsets too
    # What reconstruction added to the float weights and bias, to make up for earlier layers.
    weight_makeup: np.ndarray | None = None
    bias_makeup: np.ndarray | None = None
    number_format: NumberFormat = field(kw_only=True)


@dataclass(frozen=True)
class Scheme:
    grids: dict[str, Grid] = field(default_factory=dict)  # by tensor
    layers: dict[str, Weights] = field(default_factory=dict)  # by node
    kept_in_fp16: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def only(self, names: Collection[str]) -> "Scheme":
        """The scheme with only these layers quantised."""
        layers = {name: weights for name, weights in self.layers.items() if name in names}
        return Scheme(self.grids, layers)

    def save(self, path: Path) -> None:
        """Write the scheme. Arrays are named by their grid's or layer's number."""
        header: Content = {"kept_in_fp16": self.kept_in_fp16, "warnings": self.warnings}
        arrays = {}
        for kind, items in (("grids", self.grids), ("layers", self.layers)):
            header[kind] = {}
            for index, (name, item) in enumerate(items.items()):
                entry = dict(vars(item))
                entry["number_format"] = entry["number_format"].name
                for key in [key for key in entry if isinstance(entry[key], np.ndarray)]:
                    arrays[f"{kind}.{index}.{key}"] = entry.pop(key)
                header[kind][name] = entry
        save_arrays(path, FORMAT, header, arrays)

    @classmethod
    def load(cls, path: Path) -> "Scheme":
        header, arrays = load_arrays(path, FORMAT)
        entries = {kind: list(header[kind].values()) for kind in ("grids", "layers")}
        for name, array in arrays.items():
            kind, index, key = name.split(".")
            entries[kind][int(index)][key] = array
        for entry in (*entries["grids"], *entries["layers"]):
            entry["number_format"] = NUMBER_FORMATS[entry["number_format"]]
        for entry in entries["layers"]:  # NumPy stores FP8 as bytes of no type
            entry["integers"] = entry["integers"].view(entry["number_format"].dtype)
        return cls(
            grids={name: Grid(**entry) for name, entry in header["grids"].items()},
            layers={name: Weights(**entry) for name, entry in header["layers"].items()},
            kept_in_fp16=tuple(header["kept_in_fp16"]),
            warnings=tuple(header["warnings"]),
        )
