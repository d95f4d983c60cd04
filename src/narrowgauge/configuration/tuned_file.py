"""Reading and writing `tuned.yaml`, which a user may also edit."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pydantic
import yaml

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text, write_text
from narrowgauge.common.stored_format import StoredFormat
from narrowgauge.configuration.params import as_mapping
from narrowgauge.configuration.schema import field_names, unknown
from narrowgauge.quantize.tuned import Tuned, TunedPlan

FORMAT = StoredFormat()
_HEADING = """\
# Written by `narrowgauge tune` or `diagnose`. Commit it: `dvc repro` obeys it while it is here.
# A layer may be in fp16, int8 or fp8. Under `wider`, a node may be in fp16 or fp32.
"""
_REMEDY = "Correct it, or delete the file and run `narrowgauge tune` again."


class _TextLoader(yaml.BaseLoader):
    """Reads every value as text, since a node may be named 12 or no, and refuses a key twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{key.value!r} is there twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        pairs = super().construct_mapping(node, deep).items()
        return {key: value for key, value in pairs if value not in ("", "null", "~")}


def _require_known_keys(content: dict[str, Any], schema: type) -> None:
    for key in content:
        if key not in field_names(schema):
            raise NarrowgaugeError(unknown("a key", key, field_names(schema)))


def _lower_cased(types: object, key: str) -> dict[str, str]:
    return {name: str(each).lower() for name, each in as_mapping(types, key).items()}


def _parsed(content: dict[str, Any]) -> Tuned:
    _require_known_keys(content, Tuned)
    if "plan" in content:
        plan = content["plan"] = as_mapping(content["plan"], "plan")
        _require_known_keys(plan, TunedPlan)
        plan["layers"] = _lower_cased(plan.get("layers"), "plan.layers")
    wider = as_mapping(content.get("wider"), "wider")
    content["wider"] = {key.lower(): _lower_cased(wider[key], f"wider.{key}") for key in wider}
    try:
        return pydantic.TypeAdapter(Tuned).validate_python(content)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(each) for each in first["loc"] if each != "[key]")
        found = "is missing" if first["type"] == "missing" else f"is {first['input']!r}"
        raise NarrowgaugeError(f"{place} {found}: {first['msg']}.") from error


def read_tuned(path: Path) -> Tuned | None:
    if not path.exists():
        return None
    try:
        content = yaml.load(read_text(path), _TextLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", error)
        raise NarrowgaugeError(f"{path}{place}: {problem}. {_REMEDY}") from error
    if not isinstance(content, dict):
        raise NarrowgaugeError(f"{path} holds no `key: value` lines. {_REMEDY}")
    if str(content.get("format_version")).isdecimal():
        content["format_version"] = int(content["format_version"])
    content = FORMAT.migrated(path, content)
    try:
        return _parsed(content)
    except NarrowgaugeError as error:
        raise NarrowgaugeError(f"{path}: {error} {_REMEDY}") from error


def write_tuned(path: Path, tuned: Tuned) -> None:
    content = FORMAT.stamped({key: value for key, value in asdict(tuned).items() if value})
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=100)
    write_text(path, _HEADING + text)
