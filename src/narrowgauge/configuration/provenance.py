"""What a run came from, in a form that is safe to commit and to post."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from narrowgauge.common.setting_types import is_url
from narrowgauge.configuration.compose import Configuration
from narrowgauge.configuration.schema import TARGET, Settings


def without_secrets(value: Any) -> Any:
    """The value without the password and query of any URL, which may be secret."""
    if isinstance(value, list | tuple):
        return list(map(without_secrets, value))
    if isinstance(value, str) and is_url(value):
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", value)
    return value


def flat_settings(configuration: Configuration) -> Settings:
    """Every setting, by the name that the command line gives it."""
    flat: Settings = {
        **configuration.choices,
        "precisions": configuration.precisions,
        "tuned_for": configuration.tuned_for,
    }
    for name, section in configuration.sections.items():
        for key, value in {**section.settings, **asdict(section.shared)}.items():
            if key != TARGET or not value.startswith("narrowgauge."):
                flat[f"{name}.{key}"] = without_secrets(value)
    return flat


def model_name(settings: Mapping[str, Any]) -> str:
    named = (settings.get(f"model.{key}") for key in ("path", "weights", "name"))
    return PurePath(str(next(filter(None, named), settings.get("model", "the model")))).name


def params_hash(params: Mapping[str, Any]) -> str:
    """A hash of the part of params.yaml that can change a metric."""
    kept = {key: params[key] for key in params if key not in ("compare", "report")}
    return hashlib.sha256(json.dumps(kept, sort_keys=True, default=str).encode()).hexdigest()
