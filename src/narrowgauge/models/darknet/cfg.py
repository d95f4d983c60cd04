"""Darknet's `.cfg` files, read by Darknet's own rules."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
}
# Darknet takes a number from the start of a value, so a comment may follow it.
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


@dataclass
class CfgSection:
    path: Path
    line: int
    kind: str
    options: dict[str, tuple[str, int]] = field(default_factory=dict)  # each value, and its line

    def error(self, fault: str, key: str = "") -> NarrowgaugeError:
        line = self.options[key][1] if key in self.options else self.line
        return NarrowgaugeError(f"{self.path}, line {line}: [{self.kind}] {fault}")

    def text(self, key: str, default: str) -> str:
        return re.split("[#;]", self.options[key][0])[0] if key in self.options else default

    def numbers(self, key: str) -> list[float]:
        found = [_NUMBER.match(part) for part in self.text(key, "").split(",") if part]
        values = [float(match[0]) for match in found if match]
        if len(values) < len(found) or not all(map(math.isfinite, values)):
            raise self.error(f"{key}={self.text(key, '')} is not a number. Correct it.", key)
        return values

    def number(self, key: str, default: float) -> float:
        return next(iter(self.numbers(key)), default)

    def whole(self, key: str, default: int, least: int = 1) -> int:
        value = int(self.number(key, default))
        if value < least:
            found = f"is {value}" if key in self.options else "is missing"
            raise self.error(f"{key} {found}. Make it at least {least}.", key)
        return value


def read_cfg(path: Path) -> list[CfgSection]:
    sections: list[CfgSection] = []
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line = re.sub(r"\s", "", raw)
        key, equals, value = line.partition("=")
        if not line or line[0] in "#;":
            continue
        if match := re.fullmatch(r"\[(.*?)\]([#;].*)?", line):
            sections.append(CfgSection(path, number, _ALIASES.get(match[1], match[1])))
        elif sections and equals:
            if key != key.lower():
                raise NarrowgaugeError(
                    f"{path}, line {number}: Darknet would ignore {key[:60]}, since its options "
                    "are in lower case. Correct or remove it."
                )
            sections[-1].options.setdefault(key, (value, number))  # the first one counts
        else:
            raise NarrowgaugeError(
                f"{path}, line {number}: {raw.strip()[:60]!r} is neither a [section] nor a "
                "key=value within one. Correct or remove it."
            )
    if len(sections) < 2 or sections[0].kind != "net":
        raise NarrowgaugeError(
            f"{path} must start with [net] and then have layers. Check the file."
        )
    return sections
