"""Each Darknet layer's weights, from a `.weights` or a `.wts` file."""

import itertools
import math
import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.models.darknet.network import DarknetLayer
from narrowgauge.models.wts import read_wts, weight_entries

LayerWeights = dict[str, np.ndarray]
_REMEDY = "Use the cfg that these weights were trained with; its classes and filters must match."


@dataclass(frozen=True)
class Header:
    version: tuple[int, int, int]
    size: int
    floats: int

    @classmethod
    def read(cls, path: Path) -> "Header":
        with path.open("rb") as file:
            major, minor, revision = struct.unpack("<3i", file.read(12).ljust(12, b"\0"))
        size = 20 if major * 10 + minor >= 2 else 16
        floats, extra = divmod(path.stat().st_size - size, 4)
        if floats < 0 or extra or not all(0 <= part < 2**16 for part in (major, minor, revision)):
            raise NarrowgaugeError(
                f"{path} is cut short or not a Darknet .weights file. Download it again."
            )
        return cls((major, minor, revision), size, floats)


def _where(layer: DarknetLayer) -> str:
    return f"layer {layer.index} ([{layer.section.kind}], line {layer.section.line})"


def _from_darknet(path: Path, layers: Sequence[DarknetLayer]) -> list[LayerWeights]:
    header = Header.read(path)
    ends = list(itertools.accumulate(each.parameters for each in layers))
    if header.floats != ends[-1]:
        short = next((each for each in layers if ends[each.index] > header.floats), None)
        last = max(layers, key=lambda each: (each.parameters > 0, each.index))
        place = f"they run out in {_where(short)}" if short else f"the rest follow {_where(last)}"
        raise NarrowgaugeError(
            f"{path} holds {header.floats:,} weights and {layers[0].section.path} needs "
            f"{ends[-1]:,}: {place}. {_REMEDY}"
        )
    found: list[LayerWeights] = []
    with path.open("rb") as file:
        file.seek(header.size)
        for layer in layers:
            parts = layer.parts.items()
            found.append({k: np.fromfile(file, "<f4", math.prod(s)).reshape(s) for k, s in parts})
            if layer.section.kind == "connected" and max(header.version[:2]) > 1000:
                found[-1]["weights"] = found[-1]["weights"].reshape(layer.parts["weights"][::-1]).T
    return found


def _from_wts(path: Path, layers: Sequence[DarknetLayer]) -> list[LayerWeights]:
    """Each layer's weights from a `.wts` file.

    Entries come in PyTorch's order: weights, any bias, and then the normalisation's four.
    """
    entries = deque(weight_entries(read_wts(path)).items())
    held = sum(e.size for _, e in entries)
    needed = sum(layer.parameters for layer in layers)
    totals = f"It holds {held:,} weights and {layers[0].section.path} needs {needed:,}. {_REMEDY}"

    def take(layer: DarknetLayer, part: str) -> np.ndarray:
        if not entries:
            raise NarrowgaugeError(f"{path} runs out in {_where(layer)}. {totals}")
        (name, values) = entries.popleft()
        shape = layer.parts[part]
        if values.size != math.prod(shape):
            raise NarrowgaugeError(
                f"{path}: the entry {name} has {values.size:,} values, and {_where(layer)} needs "
                f"{math.prod(shape):,} for its {part}. {totals}"
            )
        return values.reshape(shape)

    found = []
    for layer in layers:
        parts = {"weights": take(layer, "weights")} if "weights" in layer.parts else {}
        if "scale" in layer.parts:
            has_own_bias = parts and entries and entries[0][0].endswith("bias")
            own_bias = take(layer, "bias") if has_own_bias else 0
            parts |= {part: take(layer, part) for part in ("scale", "bias", "mean", "variance")}
            parts["mean"] = parts["mean"] - own_bias
        elif parts:
            parts["bias"] = take(layer, "bias")
        found.append(parts)
    if entries:
        raise NarrowgaugeError(f"{path}: no layer takes the entry {entries[0][0]}. {totals}")
    return found


def read_weights(path: Path, layers: Sequence[DarknetLayer]) -> list[LayerWeights]:
    found = (_from_wts if path.suffix.lower() == ".wts" else _from_darknet)(path, layers)
    for layer, parts in zip(layers, found, strict=True):
        is_finite = all(np.isfinite(values).all() for values in parts.values())
        if not is_finite or np.any(parts.get("variance", 0) < 0):
            raise NarrowgaugeError(
                f"{path}: {_where(layer)} has NaN, infinity or a negative variance. {_REMEDY}"
            )
    return found
