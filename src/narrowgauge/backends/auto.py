"""`backend=auto`: the best backend that the machine has."""

from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from narrowgauge.backends.backend import Backend, Built, OnnxRuntime
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.engine import Engine
from narrowgauge.backends.gpu.device import Gpu
from narrowgauge.backends.gpu.discovery import find_gpu
from narrowgauge.backends.library import load_library
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.errors import NarrowgaugeError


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
        if self.compute_capabilities:
            return TensorRT(
                **asdict(self), library="tensorrt_rtx"
            ), "only it builds for named targets"
        classic = _lack("tensorrt") or (
            None if isinstance(find_gpu(), Gpu) else "tensorrt needs a GPU"
        )
        if classic is None:
            return TensorRT(
                **asdict(self), library="tensorrt"
            ), "it is installed and there is a GPU"
        if (rtx := _lack("tensorrt_rtx")) is None:
            return TensorRT(**asdict(self), library="tensorrt_rtx"), classic
        return OnnxRuntime(), f"{classic} and {rtx}"

    def describe(self) -> str:
        return self._choice()[0].describe()

    def explain(self) -> str:
        backend, reason = self._choice()
        return f"auto chose {backend.describe().split()[0]}, since {reason}. {backend.explain()}"

    def runs_engines(self) -> bool:
        return self._choice()[0].runs_engines()

    def build(self, graph: Path, folder: Path, scratch: Path) -> Built | None:
        return self._choice()[0].build(graph, folder, scratch)

    def load(self, engine: Path) -> AbstractContextManager[Engine]:
        return self._choice()[0].load(engine)
