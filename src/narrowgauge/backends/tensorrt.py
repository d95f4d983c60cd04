"""One backend for classic TensorRT and for TensorRT-RTX."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from narrowgauge.backends.backend import Backend, Built, OnnxRuntime
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.engine_build import build_engine
from narrowgauge.backends.link import LocalLink
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.runner.building import require_settings
from narrowgauge.runner.cuda.device import Gpu
from narrowgauge.runner.cuda.discovery import find_gpu
from narrowgauge.runner.library import load_library
from narrowgauge.runner.machine import Machine, tensorrt_machine
from narrowgauge.runner.plugins import load_plugins, naming_plugins

# Those of TensorRT-RTX's targets that have FP8: Ada and Blackwell.
_RTX_FP8_TARGETS = (89, 120, 121)


@dataclass(frozen=True)
class TensorRT(BuildSettings, Backend):
    library: Literal["tensorrt_rtx", "tensorrt"] = "tensorrt_rtx"

    def _gpu(self) -> Gpu | str:
        """The GPU that the engines run on, or why there is none."""
        gpu = find_gpu()
        is_rtx = load_library(self.library).is_rtx
        if isinstance(gpu, str) and not is_rtx:
            raise NarrowgaugeError(
                f"backend={self.library} needs a GPU to build, and {gpu}. Choose device=ssh, or "
                "backend=tensorrt_rtx, which needs none, or backend=onnxruntime."
            )
        named = self.compute_capabilities
        if isinstance(gpu, Gpu) and is_rtx and named and gpu.capability not in named:
            return f"the engines are not built for {gpu}"
        return gpu

    def remote_library(self) -> str:
        return self.library

    def machine(self) -> Machine:
        gpu = self._gpu()
        require_settings(load_library(self.library), self.job())
        machine = tensorrt_machine(self.library, gpu if isinstance(gpu, Gpu) else None)
        return naming_plugins(machine, map(Path, self.plugins))

    def for_precision(self, precision: str) -> Backend:
        backend = self.at(precision)
        if precision != "fp8":
            return backend
        gpu = self._gpu()
        if isinstance(gpu, Gpu) and gpu.has_fp8 and not self.compute_capabilities:
            return backend
        if load_library(self.library).is_rtx:
            named = self.compute_capabilities or _RTX_FP8_TARGETS
            if able := tuple(each for each in named if each in _RTX_FP8_TARGETS):
                return replace(backend, compute_capabilities=able)
        return OnnxRuntime()

    def runs_engines(self) -> bool:
        return isinstance(self._gpu(), Gpu)

    def describe(self) -> str:
        return self.machine().runtime

    def explain(self) -> str:
        if isinstance(gpu := self._gpu(), Gpu):
            return f"{self.describe()} builds and runs the engines"
        return (
            f"{self.describe()} builds the engines; ONNX Runtime evaluates their graphs, as {gpu}"
        )

    def build(self, graph: Path, folder: Path, scratch: Path) -> Built:
        machine = self.machine()
        load_plugins(machine, list(map(Path, self.plugins)))
        return build_engine(LocalLink(machine, scratch), self, graph, folder, scratch)
