"""Settings typed on the command line, in Hydra's override syntax."""

import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration.compose import Configuration, picks_and_overrides
from narrowgauge.configuration.conf_folder import composed_by_hydra
from narrowgauge.configuration.schema import (
    Settings,
    is_list_field,
    local_paths,
    location_fields,
    target_class,
    with_paths_changed,
)
from narrowgauge.configuration.sections import GROUPS


def _parsed(text: str) -> Any:
    """What Hydra's grammar has no single value for stays text, for the schema to judge."""
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return text
    return text if override.is_sweep_override() else override.value()


def _path(text: str) -> Any:
    """A path as typed, even if it looks like a number or a list. Only variables are filled in."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if is_quoted or text == "null":
        return _parsed(text)
    return re.sub(r"\$\{(?!oc\.env:)", r"\\${", text)


def _assign(params: Settings, key: str, value: object) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if not isinstance(params.get(parent), dict):
            params[parent] = {}
        params = params[parent]
    params[last] = value


def split_override(override: str) -> tuple[str, str]:
    key, equals, text = override.lstrip("+").partition("=")
    if not equals or not key:
        raise NarrowgaugeError(f"{override!r} is not a setting. Write key=value.")
    return key, text


def apply_overrides(conf: Path, params: Settings, overrides: Sequence[str]) -> Settings:
    params = copy.deepcopy(params)
    typed = {}
    for group in GROUPS:
        if isinstance(params.get(group), str):  # which would win over `use`
            _assign(params, f"use.{group}", params.pop(group))
    for key, text in map(split_override, overrides):
        typed[f"use.{key}" if key in GROUPS else key] = text
    for key in (key for key in typed if key.startswith("use.")):
        _assign(params, key, _parsed(typed[key]))
    composed = composed_by_hydra(conf, picks_and_overrides(params)[0])
    locations = {
        f"{group}.{name}"
        for group in GROUPS.keys() & composed.keys()
        for schema in [target_class(group, composed[group])]
        for name in location_fields(schema)
        if not is_list_field(schema, name)
    }
    for key, text in typed.items():
        _assign(params, key, _path(text) if key in locations else _parsed(text))
    return params


def change_typed_paths(
    params: Settings, configuration: Configuration, change: Callable[[str, str], str]
) -> list[str]:
    """Replace each local path in `params` by `change(typed, interpolated)`. Return their keys."""
    keys: list[str] = []
    for name, section in configuration.sections.items():
        if not isinstance(params.get(name), dict):
            continue
        schema = type(section.target or section.shared)
        found = local_paths(schema, name, section.settings | asdict(section.shared))

        def changed(key: str, typed: str, found: list[tuple[str, str]] = found) -> str:
            # A list's items come in turn. A variable may have stood for a URL.
            if (pair := next((each for each in found if each[0] == key), None)) is None:
                return typed
            found.remove(pair)
            keys.extend([] if typed.startswith("${") or key in keys else [key])
            return change(typed, pair[1])

        params[name] = with_paths_changed(schema, name, params[name], changed)
    return keys
