"""What every kind of model provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx_ir as ir


class ModelSource(ABC):
    """Where a model comes from.

    Subclasses are dataclasses whose fields are their settings.
    """

    @abstractmethod
    def local_files(self) -> Iterable[Path]:
        """Every local file that the model is read from."""

    def stand_in_files(self) -> list[Path]:
        """The ONNX functions and operator libraries that compute its plugins here."""
        return []

    def is_remote(self) -> bool:
        """Whether it must be downloaded to tell its recipe."""
        return False

    def recipe(self) -> tuple[str, dict[str, Any]] | None:
        """Its own recipe, if it knows one: a file in conf/preprocess, and keys to change."""
        return None

    def defaults(self, *, may_download: bool = True) -> dict[str, dict[str, Any]]:
        """Settings by section that suit this model, for the keys that the user does not set."""
        return {}

    def fetch(self, folder: Path) -> None:  # noqa: B027 - local files need no fetching
        """Download into the empty `folder`."""

    @abstractmethod
    def load(self, fetched: Path) -> ir.Model:
        """The model as an ONNX graph, with its weights in memory."""
