"""What a model takes: all that decoding needs to know of it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from narrowgauge.common.setting_types import Layout
from narrowgauge.common.stored_format import StoredFormat

FORMAT = StoredFormat()


def shape_text(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)


def in_layout(
    layout: Layout, channels: int | None, height: int | None, width: int | None
) -> tuple[int | None, ...]:
    return (channels, height, width) if layout == "chw" else (height, width, channels)


def guess_layout(shape: Sequence[int | None]) -> Layout:
    return "hwc" if shape[0] not in (1, 3) and shape[2] in (1, 3, 4) else "chw"


@dataclass(frozen=True)
class InputRequest:
    """What a recipe insists on; `None` leaves the choice to the model."""

    channels: int | None = None
    height: int | None = None
    width: int | None = None
    layout: Layout | None = None


@dataclass(frozen=True)
class ModelInput:
    channels: int
    height: int
    width: int
    layout: Layout = "chw"
    dtype: Literal["float32", "uint8"] = "float32"

    @property
    def shape(self) -> tuple[int, int, int]:
        """One sample's shape, as the model takes it."""
        if self.layout == "chw":
            return self.channels, self.height, self.width
        return self.height, self.width, self.channels

    def save(self, path: Path) -> None:
        FORMAT.write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "ModelInput":
        return cls(**FORMAT.read_json(path))
