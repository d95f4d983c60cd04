"""Hydra's sweep syntax, expanded to the settings of each point."""

import math
import re
from collections.abc import Sequence
from itertools import islice, product

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, RangeSweep
from hydra.errors import HydraException

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.configuration.conf_folder import group_options
from narrowgauge.configuration.overrides import split_override

MOST_POINTS = 1000
_TOO_MANY = f"That is more than {MOST_POINTS:,} points. Sweep fewer values."


def _values(key: str, text: str) -> list[str]:
    # Hydra's grammar takes a path that starts with ~ only in quotes.
    quoted = re.sub(r"(?<![^,])~[^,]*", r"'\g<0>'", text)
    try:
        override = OverridesParser.create().parse_override(f"key={quoted}")
    except HydraException:
        return [text]  # such as a path that Hydra's grammar has no place for
    if not override.is_sweep_override():
        return [text]
    if override.is_interval_sweep():
        raise NarrowgaugeError(f"{key}={text} has no fixed points. Use range(start,stop,step).")
    sweep: object = override.value()
    if isinstance(sweep, Glob):
        return sweep.filter(group_options(paths.CONF, key.removeprefix("use.")))
    if isinstance(sweep, RangeSweep) and (
        not sweep.step or len(list(islice(sweep.range(), MOST_POINTS + 1))) > MOST_POINTS
    ):
        raise NarrowgaugeError(f"{key}={text}: {_TOO_MANY}")
    return list(dict.fromkeys(override.sweep_string_iterator()))


def expand(overrides: Sequence[str]) -> list[dict[str, str]]:
    """Each point's values by key, as they would be typed."""
    axes: dict[str, list[str]] = {}
    for override in overrides:
        key, text = split_override(override)
        if key in axes:
            raise NarrowgaugeError(f"{key} is given twice. Write its values once, as {key}=a,b.")
        axes[key] = _values(key, text)
        if not axes[key]:
            raise NarrowgaugeError(f"{override} has no values. Give it at least one.")
    if math.prod(map(len, axes.values())) > MOST_POINTS:
        raise NarrowgaugeError(_TOO_MANY)
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
