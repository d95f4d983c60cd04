"""The types in which configurable classes declare their settings."""

from pathlib import Path
from typing import Literal, NewType

# A path or a URL. A project resolves the relative paths in fields of this type against its root.
Location = NewType("Location", str)
Layout = Literal["chw", "hwc"]
Split = Literal["calibration", "evaluation"]
TunedFor = Literal["tensorrt", "tensorrt_rtx", "dla"]
DEFAULT_TUNED_FOR: TunedFor = "tensorrt"
SPLITS: tuple[Split, ...] = ("calibration", "evaluation")
EXAMPLE_FOLDER = Path(__file__).parents[1] / "example"


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://", "hf://"))
