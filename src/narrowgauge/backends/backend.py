"""What every backend provides, and the one that builds nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import Location
from narrowgauge.runner.machine import ONNX_RUNTIME, Machine
from narrowgauge.runner.measurement import AS_MADE


@dataclass(frozen=True)
class Built:
    engine: Path
    precisions: dict[str, str] = field(default_factory=dict)  # what each ONNX node really got
    evidence: str = ""  # where those were read
    warnings: tuple[str, ...] = ()
    variant: str = AS_MADE  # the form of the graph that it was built from


class Backend(ABC):
    """What builds engines, and runs them where it can.

    Subclasses are dataclasses whose fields are their settings.
    """

    @abstractmethod
    def describe(self) -> str:
        """The builder, its version and its GPU. Engines are built again when this changes."""

    @abstractmethod
    def build(self, graph: Path, folder: Path, scratch: Path) -> Built | None:
        """Build into the empty `folder`. What is put in `scratch` outlives the build."""

    def for_precision(self, precision: str) -> "Backend":
        """What builds and runs this precision. Not every target has them all."""
        return self

    def runs_engines(self) -> bool:
        """Whether its engines can run here. If not, ONNX Runtime evaluates their graphs."""
        return False

    def explain(self) -> str:
        """A sentence for the user on what builds, what evaluates, and why."""
        return self.describe()

    def machine(self) -> Machine:
        """This machine, as the runner sees it. It is asked only of one that `runs_engines`."""
        raise NotImplementedError

    def remote_library(self) -> str:
        """What the runner on a remote device is to use."""
        raise NarrowgaugeError(
            f"The backend {type(self).__name__} works only on this machine. Choose device=local, "
            "or one of narrowgauge's own backends."
        )


@dataclass(frozen=True)
class OnnxRuntime(Backend):
    """The backend that builds no engines, since ONNX Runtime runs graphs as they are."""

    plugins: tuple[Location, ...] = ()

    def describe(self) -> str:
        return ONNX_RUNTIME

    def remote_library(self) -> str:
        return ONNX_RUNTIME

    def explain(self) -> str:
        return "ONNX Runtime evaluates the graphs, and no engines are built"

    def build(self, graph: Path, folder: Path, scratch: Path) -> None:
        return None
