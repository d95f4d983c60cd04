"""Reading the `data.yaml` of Ultralytics and Roboflow."""

from pathlib import Path
from typing import Any

import yaml

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text


def read_data_yaml(path: Path) -> dict[str, Any]:
    try:
        # Everything stays text, since a class may be called `no`, `null` or `007`.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        reason = getattr(error, "problem", error)
        raise NarrowgaugeError(f"{place}: {reason}. Correct the YAML.") from error
    if not isinstance(content, dict):
        raise NarrowgaugeError(f"{path} is no data.yaml. Write `train`, `val` and `names` in it.")
    return {str(key).lower(): value for key, value in content.items()}


def names_in_order(path: Path, names: Any) -> list[str]:
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(label)] for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise NarrowgaugeError(
            f"{path}: `names` is neither a list nor numbered from 0 without gaps. Correct it."
        )
    return names
