"""A stage's file in `artifacts/config`: its typed settings as JSON, and its code's fingerprint."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import pydantic

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration.schema import Settings, instantiate

T = TypeVar("T")


@dataclass(frozen=True)
class Target(Generic[T]):
    """The settings of an object that `_target_` names, with its paths as the user wrote them."""

    section: str
    settings: Settings

    def make(self) -> T:
        made: T = instantiate(self.section, self.settings)
        return made


@dataclass(frozen=True)
class NoSettings:
    """The settings of a stage that depends only on its input files and its code."""


def read_settings(path: Path, schema: type[T]) -> T:
    if not path.is_file():
        raise NarrowgaugeError(f"{path} is missing. Run `dvc repro` in the project.")
    try:
        return pydantic.TypeAdapter(schema).validate_json(path.read_bytes())
    except pydantic.ValidationError as error:
        raise NarrowgaugeError(
            f"{path} is damaged, or is from another release. Run `dvc repro` in the project."
        ) from error
