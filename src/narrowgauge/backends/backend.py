"""What every backend provides, and the one that builds nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path


class Backend(ABC):
    """Subclasses are dataclasses whose fields are their settings."""

    @abstractmethod
    def describe(self) -> str:
        """The builder and its version. Engines are built again when this changes."""

    @abstractmethod
    def build(self, graph: Path, folder: Path) -> Path | None:
        """Build into the empty `folder`, and return the engine if there is one."""


@dataclass(frozen=True)
class OnnxRuntime(Backend):
    """Runs graphs as they are, so it has no engines."""

    def describe(self) -> str:
        return "onnxruntime"

    def build(self, graph: Path, folder: Path) -> None:
        return None
