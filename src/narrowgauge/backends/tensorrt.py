"""Building strongly typed TensorRT engines, whose precision comes from the graph."""

import importlib
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from narrowgauge.backends.backend import Backend
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.settings import Count

LOG_NAME = "build.log"
_INSTALL = {"tensorrt_rtx": "pip install tensorrt-rtx", "tensorrt": "pip install tensorrt"}


def _logger(trt: Any, lines: list[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            lines.append(f"[{severity.name}] {message}")

    return Logger()


@dataclass(frozen=True)
class TensorRT(Backend):
    library: Literal["tensorrt_rtx", "tensorrt"] = "tensorrt_rtx"
    min_batch: Count = 1
    opt_batch: Count = 8
    max_batch: Count = 32

    def __post_init__(self) -> None:
        if not self.min_batch <= self.opt_batch <= self.max_batch:
            raise NarrowgaugeError(
                f"backend.min_batch, opt_batch and max_batch are {self.min_batch}, "
                f"{self.opt_batch} and {self.max_batch}. They must not decrease."
            )

    def _import(self) -> Any:
        try:
            return importlib.import_module(self.library)
        except (ImportError, OSError) as error:
            raise NarrowgaugeError(
                f"backend={self.library} cannot be loaded ({error}). Run "
                f"`{_INSTALL[self.library]}`, or choose backend=onnxruntime."
            ) from error

    def describe(self) -> str:
        version = self._import().__version__
        return f"{self.library} {version} ({platform.system()} {platform.machine()})"

    def build(self, graph: Path, folder: Path) -> Path:
        trt = self._import()
        lines: list[str] = []
        plan = self._serialise(trt, _logger(trt, lines), graph)
        if plan is None:
            errors = "".join(f"\n  {line}" for line in lines if "ERROR]" in line[:20])
            raise NarrowgaugeError(
                f"TensorRT could not build {graph}:{errors}\nChange the layers that it names, or "
                "choose backend=onnxruntime to measure accuracy without engines."
            )
        (folder / LOG_NAME).write_text("\n".join(lines) + "\n", encoding="utf-8")
        engine = folder / f"{graph.stem}.engine"
        engine.write_bytes(plan)
        return engine

    def _serialise(self, trt: Any, logger: Any, graph: Path) -> Any:
        try:
            builder = trt.Builder(logger)
        except TypeError:  # how the bindings report that no builder could be made
            return None
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(graph.read_bytes()):
            for index in range(parser.num_errors):
                logger.log(trt.ILogger.Severity.ERROR, str(parser.get_error(index)))
            return None
        config = builder.create_builder_config()
        # Only at this level does the log say which precision each layer got.
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        config.clear_flag(trt.BuilderFlag.TF32)
        image = network.get_input(0)
        batch, *sample = image.shape
        if batch < 0:
            profile = builder.create_optimization_profile()
            sizes = (self.min_batch, self.opt_batch, self.max_batch)
            profile.set_shape(image.name, *((size, *sample) for size in sizes))
            config.add_optimization_profile(profile)
        return builder.build_serialized_network(network, config)
