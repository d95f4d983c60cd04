"""What a measurement must be of, if it is to count for a project."""

from dataclasses import dataclass
from typing import Any

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.devices.records import DeviceRecord
from narrowgauge.runner.measurement import Measurement


@dataclass(frozen=True)
class ProjectIdentity:
    graphs: dict[str, str]  # the SHA-256 of each precision's
    build_settings: dict[str, Any]
    samples: str
    decoding: str
    device_name: str | None = None  # for a device that the project does not reach by itself

    def _misfit(self, measurement: Measurement) -> str | None:
        is_own_engine = measurement.build_settings is None
        precision = REFERENCE if is_own_engine else measurement.precision
        if precision not in self.graphs:
            return None  # it is left out
        if measurement.graph != self.graphs[precision]:
            return (
                f"another {precision} graph (sha256:{measurement.graph[:12]}, and the project's "
                f"is sha256:{self.graphs[precision][:12]})"
            )
        for key, value in (measurement.build_settings or {}).items():
            if value != self.build_settings.get(key):
                now = self.build_settings.get(key)
                return f"other build settings (backend.{key} was {value}, and is {now})"
        if measurement.accuracy and measurement.accuracy.samples != self.samples:
            return "other evaluation samples"
        if measurement.accuracy and measurement.accuracy.decoding != self.decoding:
            return "other settings of the task"
        return None

    def refusal(self, record: DeviceRecord) -> str | None:
        """Why the record does not count, if so. Its times hold only together."""
        for misfit in filter(None, map(self._misfit, record.measurements)):
            return f"{record.path} is refused: {record.device} measured it with {misfit}."
        return None
