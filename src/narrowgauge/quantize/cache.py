"""The calibration cache of TensorRT 10 and older: a header and `tensor: <float32 in hex>` lines."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text, write_text

# trtexec and DeepStream read a cache through an entropy calibrator, whichever method made it.
HEADER = "TRT-8600-EntropyCalibration2"
_HEADER = re.compile(r"TRT-[0-9]+-\w+", re.IGNORECASE)
_ENTRY = re.compile(r"(?P<name>.+):\s*(?P<bits>[0-9a-f]{1,8})", re.IGNORECASE)


@dataclass(frozen=True)
class CalibrationCache:
    header: str
    scales: dict[str, float]

    def save(self, path: Path) -> None:
        words = (struct.unpack(">I", struct.pack(">f", scale))[0] for scale in self.scales.values())
        lines = (f"{name}: {word:x}" for name, word in zip(self.scales, words, strict=True))
        write_text(path, "\n".join([self.header, *lines, ""]))


def read_cache(path: Path) -> CalibrationCache:
    numbered = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    lines = [(number, line) for number, line in numbered if line]
    if not lines or not _HEADER.fullmatch(lines[0][1]):
        raise NarrowgaugeError(
            f"{path} is not a calibration cache: its first line must be like "
            "TRT-8600-EntropyCalibration2."
        )
    scales = {}
    for number, line in lines[1:]:
        if not (match := _ENTRY.fullmatch(line)):
            raise NarrowgaugeError(
                f"{path}, line {number}: {line[:80]!r} is not like `tensor: 3c008912`. Mend the "
                "line, or write the cache again."
            )
        (scales[match["name"]],) = struct.unpack(">f", bytes.fromhex(match["bits"].zfill(8)))
    return CalibrationCache(lines[0][1], scales)
