"""Reading `params.yaml` and other YAML files of settings, and editing them in the user's style."""

import io
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from ruamel.yaml import YAML

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text
from narrowgauge.configuration.schema import Settings

# As (mapping, sequence, offset): lists indented under their key, and level with it as DVC has them.
_INDENTS = ((2, 4, 2), (2, 2, 0), (4, 6, 4))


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


def _editor(indent: tuple[int, int, int] = _INDENTS[0]) -> YAML:
    editor = YAML()
    editor.preserve_quotes = True
    editor.width = 2**16
    editor.indent(*indent)
    return editor


def load_document(text: str) -> Any:
    return _editor().load(text)


def _dumped(document: Any, indent: tuple[int, int, int]) -> str:
    written = io.StringIO()
    _editor(indent).dump(document, written)
    return written.getvalue()


def document_text(document: Any, like: str) -> str:
    """The document as text, with the indentation that keeps most of the lines of `like`."""
    lines = set(like.splitlines())
    texts = [_dumped(document, indent) for indent in _INDENTS]
    return max(texts, key=lambda text: len(lines.intersection(text.splitlines())))
