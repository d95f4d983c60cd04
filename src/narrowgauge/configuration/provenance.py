"""What a run came from, in a form that is safe to commit and to post."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

from narrowgauge.common.secrets import without_secrets
from narrowgauge.configuration.compose import Configuration
from narrowgauge.configuration.schema import TARGET, Settings

WORKERS = "decode.workers"  # which changes no result, and so is not recorded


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
                flat[f"{name}.{key}"] = without_secrets(value, key)
    del flat[WORKERS]
    return flat


def model_name(settings: Mapping[str, Any]) -> str:
    named = (settings.get(f"model.{key}") for key in ("path", "weights", "name"))
    return PurePath(str(next(filter(None, named), settings.get("model", "the model")))).name


def params_hash(params: Mapping[str, Any], *, with_workers: bool = False) -> str:
    """A hash of the part of params.yaml that can change a metric. 0.1.0's is `with_workers`."""
    kept = {key: params[key] for key in params if key not in ("compare", "report")}
    if isinstance(kept.get("decode"), dict) and not with_workers:
        decode = {key: value for key, value in kept.pop("decode").items() if key != "workers"}
        kept |= {"decode": decode} if decode else {}
    return hashlib.sha256(json.dumps(kept, sort_keys=True, default=str).encode()).hexdigest()
