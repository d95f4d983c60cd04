"""`backend=auto`: the best backend that the machine has."""

from dataclasses import asdict, dataclass
from pathlib import Path

from narrowgauge.backends.backend import Backend, Built, OnnxRuntime
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.runner.cuda.device import Gpu
from narrowgauge.runner.cuda.discovery import find_gpu
from narrowgauge.runner.library import load_library
from narrowgauge.runner.machine import Machine


def _lack(library: str) -> str | None:
    """Why a library cannot serve, if it cannot."""
    try:
        load_library(library)
    except NarrowgaugeError as error:
        is_absent = isinstance(error.__cause__, ModuleNotFoundError)
        return f"{library} is not installed" if is_absent else str(error).partition(". ")[0]
    return None


@dataclass(frozen=True)
class AutoBackend(BuildSettings, Backend):
    def _choice(self) -> tuple[Backend, str]:
        """The backend to use, and why."""
        classic = TensorRT(**asdict(self), library="tensorrt")
        rtx = TensorRT(**asdict(self), library="tensorrt_rtx")
        if self.compute_capabilities:
            return rtx, "only it builds for named targets"
        why_not_classic = _lack("tensorrt")
        if why_not_classic is None and not isinstance(find_gpu(), Gpu):
            why_not_classic = "tensorrt needs a GPU"
        if why_not_classic is None:
            return classic, "it is installed and there is a GPU"
        why_not_rtx = _lack("tensorrt_rtx")
        if why_not_rtx is None:
            return rtx, why_not_classic
        return OnnxRuntime(), f"{why_not_classic} and {why_not_rtx}"

    def falls_back_on_rtx(self) -> bool:
        """Whether TensorRT-RTX builds only because it is installed. It has few plugins."""
        is_rtx = getattr(self._choice()[0], "library", None) == "tensorrt_rtx"
        return is_rtx and not self.compute_capabilities

    def describe(self) -> str:
        return self._choice()[0].describe()

    def explain(self) -> str:
        backend, reason = self._choice()
        return f"auto chose {backend.describe().split()[0]}, since {reason}. {backend.explain()}"

    def for_precision(self, precision: str) -> Backend:
        return self._choice()[0].for_precision(precision)

    def runs_engines(self) -> bool:
        return self._choice()[0].runs_engines()

    def machine(self) -> Machine:
        return self._choice()[0].machine()

    def remote_library(self) -> str:
        return "auto"

    def build(self, graph: Path, folder: Path, scratch: Path) -> Built | None:
        return self._choice()[0].build(graph, folder, scratch)
