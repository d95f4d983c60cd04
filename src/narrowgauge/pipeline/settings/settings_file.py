"""A stage's file in `artifacts/config`: its typed settings as JSON, and its fingerprints."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import pydantic

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration.schema import TARGET, Settings, instantiate

T = TypeVar("T")


@dataclass(frozen=True)
class Target(Generic[T]):
    """The settings of an object that `_target_` names, with its paths as the user wrote them."""

    section: str
    settings: Settings
    # The keys whose secrets were cut from the file, each with a hash if its value counts.
    hidden: dict[str, str] = field(default_factory=dict)

    @property
    def is_built_in(self) -> bool:
        return str(self.settings[TARGET]).startswith("narrowgauge.")

    def make(self) -> T:
        made: T = instantiate(self.section, self.settings)
        return made


def targets_of(settings: object) -> dict[str, Target[Any]]:
    """The fields of a stage's settings that name an object."""
    return {name: value for name, value in vars(settings).items() if isinstance(value, Target)}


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
