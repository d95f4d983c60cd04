"""Reading the `data.yaml` of Ultralytics and Roboflow."""

from pathlib import Path
from typing import Any

import yaml

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text


class _Loader(yaml.BaseLoader):
    """Everything stays text, since a class may be called `no`, `null` or `007`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        content = super().construct_mapping(node, deep)
        # PyYAML would keep the last of two.
        for key, value in node.value:
            if self.construct_object(value, deep=True) != content[key.value]:
                problem = f"`{key.value}` is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return content


def read_data_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        reason = getattr(error, "problem", error)
        raise NarrowgaugeError(f"{place}: {reason}. Correct the YAML.") from error
    if not isinstance(content, dict):
        raise NarrowgaugeError(f"{path} is no data.yaml. Write `train`, `val` and `names` in it.")
    return {str(key).lower(): value for key, value in content.items()}


def names_in_order(path: Path, content: dict[str, Any]) -> list[str]:
    names = content.get("names", [])
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(label)] for label in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise NarrowgaugeError(
            f"{path}: `names` is neither a list nor numbered from 0 without gaps. Correct it."
        )
    if names and (count := content.get("nc")) and count != str(len(names)):
        raise NarrowgaugeError(
            f"{path}: `nc` is {count}, and `names` has {len(names)}, so one may be missing or "
            "extra, which would shift the rest. Correct one of them."
        )
    return [name.strip() for name in names]
