"""The TensorRT that a target has, and what each version can do."""

import re
from dataclasses import dataclass

from narrowgauge.common.errors import NarrowgaugeError

# JetPack 6.1 and 6.2 have it, and so does DeepStream 7.1.
_USUAL_MINOR_OF_10 = 3


@dataclass(frozen=True)
class TensorRTVersion:
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> "TensorRTVersion":
        match = re.fullmatch(
            r"(8(?=\.[56](?:\.|$))|10|11)(?:\.([0-9]{1,2}))?(?:\.([0-9]{1,2}))?(\.[0-9]+)?",
            text.strip(),
        )
        if not match:
            raise NarrowgaugeError(
                f"--tensorrt is {text!r}. Give the target's version: 8.5, 8.6, 10 or 11, or more "
                "exactly, as in 10.3.0. `dpkg -l | grep libnvinfer` shows it there."
            )
        major = int(match[1])
        usual_minor = _USUAL_MINOR_OF_10 if major == 10 else 0
        return cls(major, int(match[2] or usual_minor), int(match[3] or 0))

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    def is_at_least(self, major: int, minor: int = 0) -> bool:
        return (self.major, self.minor) >= (major, minor)

    @property
    def has_strong_types(self) -> bool:
        """With them come Q/DQ in FP16, opsets after 17, and int64 at a graph's edges."""
        return self.is_at_least(10)

    @property
    def has_weak_types(self) -> bool:
        """Whether its builder can choose the types, among those that flags allow."""
        return not self.is_at_least(11)

    @property
    def has_fp8_convolutions(self) -> bool:
        return self.is_at_least(10, 2)

    @property
    def takes_caches_for_dla(self) -> bool:
        return not self.is_at_least(10, 8)

    @property
    def cache_header(self) -> str:
        per_major = 10_000 if self.is_at_least(10) else 1_000
        return f"TRT-{self.major * per_major + self.minor * 100 + self.patch}-EntropyCalibration2"
