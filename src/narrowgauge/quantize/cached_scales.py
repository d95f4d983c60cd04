"""`calibration=cache`: scales from a user's TensorRT calibration cache, with no images."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.setting_types import Location
from narrowgauge.quantize.cache import read_cache
from narrowgauge.quantize.ranges import Calibration
from narrowgauge.quantize.scheme import LEAST_SCALE
from narrowgauge.quantize.statistics import Statistics


@dataclass(frozen=True)
class Cache(Calibration):
    path: Location

    def local_files(self) -> Iterator[Path]:
        path = existing(self.path, "calibration.path")
        read_cache(path)
        yield path

    def known_tensors(self, statistics: Statistics) -> Collection[str]:
        stored = read_cache(Path(self.path)).scales
        return {name for name, scale in stored.items() if scale >= LEAST_SCALE}

    def scales(self, names: Sequence[str], statistics: Statistics) -> dict[str, float]:
        stored = read_cache(Path(self.path)).scales
        missing = [name for name in names if name not in stored]
        bad = [
            f"{name} ({scale:g})"
            for name, scale in stored.items()
            if not math.isfinite(scale) or (name in names and scale < LEAST_SCALE)
        ]
        lists = {"lacks these tensors": missing, "has no positive, finite scale for": bad}
        if faults := [f"{fault}: {', '.join(found)}" for fault, found in lists.items() if found]:
            raise NarrowgaugeError(
                f"{self.path} {'; and '.join(faults)}. Use the cache that was made from this very "
                "model, list those layers in calibration.exclude, or calibrate on images."
            )
        return {name: stored[name] for name in names}
