"""`measurement.json`: the measurements that one device made together."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest, write_json
from narrowgauge.common.stored_format import checked_version
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.runner.files import is_unedited
from narrowgauge.runner.measurement import FORMAT_VERSION, VARIANTS, Measurement, sealed

RECORD_NAME = "measurement.json"
_MEASURE_AGAIN = "Restore it, or delete it and measure again."


@dataclass(frozen=True)
class DeviceRecord:
    measurements: Sequence[Measurement]
    name: str | None = None  # if the user gave the device one
    order: int = 0  # among those that are attached
    readings: dict[str, Any] = field(default_factory=dict)  # of outputs that are not yet decoded
    path: Path = Path()  # where it was read; not stored

    @property
    def device(self) -> str:
        return self.name or self.measurements[0].machine.name

    @property
    def is_of_own_engine(self) -> bool:
        return any(each.build_settings is None for each in self.measurements)

    def of(self, precision: str) -> Measurement | None:
        return next((each for each in self.measurements if each.precision == precision), None)

    def save(self, path: Path) -> None:
        write_json(path, sealed(self.measurements, name=self.name, order=self.order))

    @classmethod
    def parse(cls, content: bytes, path: Path, remedy: str = _MEASURE_AGAIN) -> "DeviceRecord":
        try:
            stored = dict(json.loads(content))
            checked_version(path, stored.get("format_version"), FORMAT_VERSION)
            if not is_unedited(stored):
                raise NarrowgaugeError(f"{path} was edited after it was measured. {remedy}")
            return pydantic.TypeAdapter(cls).validate_python({**stored, "path": path})
        except (ValueError, TypeError) as error:
            reason = str(error).splitlines()[0]
            raise NarrowgaugeError(f"{path} is cut or damaged ({reason}). {remedy}") from error

    @classmethod
    def load(cls, path: Path) -> "DeviceRecord":
        return cls.parse(path.read_bytes(), path)

    def predictions(self, measurement: Measurement) -> Predictions | None:
        if (accuracy := measurement.accuracy) is None:
            return None
        path = self.path.parent / accuracy.file
        if not path.is_file() or digest(path) != accuracy.sha256:
            raise NarrowgaugeError(
                f"{path} is missing, or is not the file that {self.path} was measured with. "
                f"{_MEASURE_AGAIN}"
            )
        return Predictions.load(path)

    def figures(self, measurement: Measurement) -> dict[str, Any]:
        """Its entry in engines.json."""
        engine, timing = measurement.engine, measurement.timing
        on_dla = "" if not engine or engine.dla_core is None else f", on DLA core {engine.dla_core}"
        figures: dict[str, Any] = {"device": self.device, "runtime": measurement.machine.runtime}
        if measurement.build_settings is not None:
            figures["graph"] = VARIANTS[measurement.variant] + on_dla
        if engine:
            figures["engine_bytes"] = engine.size
        if timing:
            figures |= {
                "timed_by": measurement.machine.library,
                "timed_with": timing.timed_with,
                "batch": timing.batch,
                "latency_median_ms": round(timing.median_ms, 5),
                "latency_p99_ms": round(timing.p99_ms, 5),
                "samples_per_second": round(timing.samples_per_second, 2),
                "device_memory_bytes": timing.memory_bytes,
                **timing.state,
            }
        if measurement.parting:
            figures["parting"] = asdict(measurement.parting)
        fp16 = self.of("fp16")
        if timing and fp16 and fp16.timing:
            speedups = (round(each, 4) for each in timing.speedup_over(fp16.timing))
            figures |= dict(zip(("speedup", "speedup_low", "speedup_high"), speedups, strict=True))
        return figures | {f"graph_{key}": value for key, value in measurement.from_graph.items()}


def attached_records(folder: Path) -> list[DeviceRecord]:
    """Those in a project's folder of measurements, the last attached at the end."""
    records = map(DeviceRecord.load, sorted(folder.glob(f"*/{RECORD_NAME}")))
    return sorted(records, key=lambda each: each.order)
