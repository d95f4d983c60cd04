"""`backend=auto`: the best backend that is installed."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from narrowgauge.backends.backend import Backend, OnnxRuntime
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.settings import Count


@dataclass(frozen=True)
class AutoBackend(Backend):
    min_batch: Count = TensorRT.min_batch
    opt_batch: Count = TensorRT.opt_batch
    max_batch: Count = TensorRT.max_batch

    def _chosen(self) -> Backend:
        rtx = TensorRT("tensorrt_rtx", self.min_batch, self.opt_batch, self.max_batch)
        return rtx if find_spec(rtx.library) else OnnxRuntime()

    def describe(self) -> str:
        return self._chosen().describe()

    def build(self, graph: Path, folder: Path) -> Path | None:
        return self._chosen().build(graph, folder)
