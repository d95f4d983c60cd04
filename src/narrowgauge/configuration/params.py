"""Reading `params.yaml`, and other YAML files of settings."""

import io
from pathlib import Path

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text
from narrowgauge.configuration.schema import Settings


def read_params(path: Path) -> Settings:
    return parse_params(read_text(existing(path, "The project's settings")), str(path))


def parse_params(text: str, path: str) -> Settings:
    try:
        # OmegaConf's loader, since PyYAML's own reads 1e-5 as text and allows a key twice.
        params = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise NarrowgaugeError(
            f"{path}, line {line}: {error.problem}. Indent with spaces, and put single quotes "
            "around values with special characters."
        ) from error
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise NarrowgaugeError(f"{path}: {error}\nWrite `key: value` lines.") from error
    if not isinstance(params, dict):
        raise NarrowgaugeError(f"{path} holds a list. Write `key: value` lines.")
    return {str(key): value for key, value in params.items()}


def as_mapping(value: object, key: str) -> Settings:
    if value is not None and not isinstance(value, dict):
        raise NarrowgaugeError(f"{key} is {value!r}, and must hold `key: value` pairs.")
    return {str(name): item for name, item in (value or {}).items()}
