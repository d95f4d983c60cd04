"""Settings to typed objects. The dataclass that `_target_` names is the schema of its section."""

import dataclasses
import difflib
import json
import math
import pkgutil
import types
import typing
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import typed_path
from narrowgauge.common.setting_types import Location, is_url
from narrowgauge.configuration.paths import user_root

T = TypeVar("T")
TARGET = "_target_"
Settings = dict[str, Any]
# Pydantic's own messages do not name the key, which a nested setting needs.
_OF_A_KEY = {"missing": "is required", "unexpected_keyword_argument": "is not a setting"}


def unknown(kind: str, name: object, choices: Collection[str], prefix: str = "") -> str:
    """A message that names the nearest valid choice, and then all of them."""
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    guess = f" Did you mean {prefix}{close[0]}?" if close else ""
    return f"{prefix}{name} is not {kind}.{guess} Valid choices: {', '.join(sorted(choices))}."


def field_names(schema: type) -> list[str]:
    return [field.name for field in dataclasses.fields(schema)]


def location_fields(schema: type) -> list[str]:
    hints = typing.get_type_hints(schema)
    return [n for n in field_names(schema) if Location in (hints[n], *typing.get_args(hints[n]))]


def is_list_field(schema: type, name: str) -> bool:
    return typing.get_origin(typing.get_type_hints(schema)[name]) is tuple


def with_paths_changed(hint: Any, key: str, value: Any, change: Callable[[str, str], str]) -> Any:
    """Settings of the type `hint`, with `change(key, path)` for each local path, however deep."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint is Location and isinstance(value, str) and not is_url(value):
        return change(key, value)
    if origin in (tuple, list) and isinstance(value, list | tuple):
        return (
            [with_paths_changed(parts[0], key, each, change) for each in value] if parts else value
        )
    if isinstance(value, dict) and (origin is dict or dataclasses.is_dataclass(hint)):
        hints = dict.fromkeys(value, parts[-1]) if parts else typing.get_type_hints(hint)
        return {
            name: with_paths_changed(hints.get(name), f"{key}.{name}", each, change)
            for name, each in value.items()
        }
    for part in parts if origin in (typing.Union, types.UnionType) else ():
        value = with_paths_changed(part, key, value, change)
    return value


def local_paths(schema: type, section: str, settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each with its key."""
    found = []

    def note(key: str, path: str) -> str:
        found.append((key, path))
        return path

    with_paths_changed(schema, section, dict(settings), note)
    return found


def target_class(section: str, settings: Mapping[str, Any]) -> type:
    name = settings.get(TARGET)
    try:
        found = pkgutil.resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise NarrowgaugeError(
            f"{section}.{TARGET}: {name} cannot be imported ({error}). Name a class as "
            "module.Class, from an installed package or a module in the project's folder."
        ) from error
    if not (isinstance(found, type) and dataclasses.is_dataclass(found)):
        raise NarrowgaugeError(f"{section}.{TARGET}: {name} must be a dataclass of its settings.")
    return found


def _is_finite(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def validate(schema: type[T], section: str, settings: Mapping[str, Any]) -> T:
    problems = {
        key: ["Input should be finite"] for key in settings if not _is_finite(settings[key])
    }
    if not problems:
        try:
            # Strictly, and as JSON: a list is then a tuple, but `true` and "8" are no numbers.
            return pydantic.TypeAdapter(schema).validate_json(json.dumps(settings), strict=True)
        except pydantic.ValidationError as error:
            for each in error.errors():
                key = str(each["loc"][0]) if each["loc"] else ""
                message = each["msg"].replace("Tuple", "A list")
                if each["type"] in _OF_A_KEY and isinstance(each["loc"][-1], str):
                    message = f"{'.'.join(map(str, each['loc']))} {_OF_A_KEY[each['type']]}"
                problems.setdefault(key, []).append(message)
    lines = [
        f"{section}.{key} is {json.dumps(settings[key], ensure_ascii=False)}: "
        f"{'; or '.join(dict.fromkeys(messages))}."
        if key in settings
        else f"{section}.{key} is not set, and is required."
        for key, messages in problems.items()
    ]
    raise NarrowgaugeError("\n".join(lines))


def instantiate(section: str, settings: Mapping[str, Any], root: Path | None = None) -> Any:
    """Make the section's `_target_`, with its relative paths starting from `root`."""
    schema = target_class(section, settings)
    values = {key: value for key, value in settings.items() if key != TARGET}

    def resolved(key: str, path: str) -> str:
        if not path.strip():
            raise NarrowgaugeError(f"{key} is empty. Give it a path.")
        return str((root or user_root()) / typed_path(path))

    return validate(schema, section, with_paths_changed(schema, section, values, resolved))
