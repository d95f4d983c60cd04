"""One backend for TensorRT 10, 11 and RTX: strongly typed engines, built and loaded."""

import hashlib
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from narrowgauge.backends.backend import Backend, Built, OnnxRuntime
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.dla_build import place_on_dla, require_dla, set_scales
from narrowgauge.backends.engine import Engine
from narrowgauge.backends.engine_layers import precisions_from_inspector, precisions_from_log
from narrowgauge.backends.gpu.device import Gpu
from narrowgauge.backends.gpu.discovery import find_gpu, open_device
from narrowgauge.backends.implicit import implicit_form
from narrowgauge.backends.library import Library, load_library
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import write_bytes, write_text
from narrowgauge.common.graphs import graph_bytes, load_graph

LOG_NAME = "build.log"
# What TensorRT-RTX builds for when no targets are named: these, and 12.0 onwards.
_RTX_TARGETS = (80, 86, 89)
# Ada is the first with FP8. TensorRT-RTX builds for it and for Blackwell.
_FIRST_WITH_FP8 = 89
_RTX_FP8_TARGETS = (89, 120, 121)
# TensorRT says these of every graph with FP16 scales, with an int64 input or output, or with an
# empty constant, as an old Resize has. Nothing is lost, and there is no remedy.
_HARMLESS = re.compile(
    r"Converting conv (activation|weight) scales to fp32|has Int64 binding|Empty initializer"
)


@dataclass(frozen=True)
class TensorRT(BuildSettings, Backend):
    library: Literal["tensorrt_rtx", "tensorrt"] = "tensorrt_rtx"

    def _gpu(self) -> Gpu | str:
        """The GPU that the engines run on, or why there is none."""
        gpu = find_gpu()
        is_rtx = load_library(self.library).is_rtx
        if isinstance(gpu, str) and not is_rtx:
            raise NarrowgaugeError(
                f"backend={self.library} needs a GPU to build, and {gpu}. Choose "
                "backend=tensorrt_rtx, which needs none, or backend=onnxruntime."
            )
        if isinstance(gpu, Gpu) and is_rtx:
            by_default = gpu.capability in _RTX_TARGETS or gpu.capability >= 120
            named = self.compute_capabilities
            if not (gpu.capability in named if named else by_default):
                return f"the engines are not built for {gpu}"
        return gpu

    def for_precision(self, precision: str) -> Backend:
        if precision in ("fp16", "int8"):
            return self
        on_gpu = replace(self, dla_core=None)
        if precision != "fp8":
            return on_gpu
        if load_library(self.library).is_rtx:
            named = self.compute_capabilities or _RTX_FP8_TARGETS
            if able := tuple(each for each in named if each >= _FIRST_WITH_FP8):
                return replace(on_gpu, compute_capabilities=able)
        elif isinstance(gpu := self._gpu(), Gpu) and gpu.capability >= _FIRST_WITH_FP8:
            return on_gpu
        return OnnxRuntime()

    def runs_engines(self) -> bool:
        return isinstance(self._gpu(), Gpu)

    def describe(self) -> str:
        library = load_library(self.library)
        gpu = self._gpu()
        self.check(library)
        host = f"{platform.system()} {platform.machine()}"
        return f"{library.name} ({host})" + (f" on {gpu}" if isinstance(gpu, Gpu) else "")

    def explain(self) -> str:
        if isinstance(gpu := self._gpu(), Gpu):
            return f"{self.describe()} builds and runs the engines"
        return (
            f"{self.describe()} builds the engines; ONNX Runtime evaluates their graphs, as {gpu}"
        )

    def build(self, graph: Path, folder: Path, scratch: Path) -> Built:
        library = load_library(self.library)
        library.lines.clear()
        # A timing cache holds for one device and one TensorRT, so each pair has its own.
        timings = scratch / f"timing-{hashlib.sha256(self.describe().encode()).hexdigest()[:16]}"
        plan = self._serialise(library, graph, timings)
        log = "\n".join(library.lines) + "\n"
        if plan is None:
            write_text(scratch / f"{graph.stem}-{LOG_NAME}", log)
            raise library.failure(
                f"build {graph}",
                "Change the layers that it names, or choose backend=onnxruntime to measure "
                f"accuracy without engines. The whole log is {scratch / graph.stem}-{LOG_NAME}.",
            )
        warnings = tuple(line for line in library.logged("WARNING") if not _HARMLESS.search(line))
        write_text(folder / LOG_NAME, log)
        engine = folder / f"{graph.stem}.engine"
        write_bytes(engine, bytes(plan))
        if self.runs_engines():
            with self.load(engine) as loaded:
                if precisions := precisions_from_inspector(loaded.layer_information()):
                    return Built(engine, precisions, "engine inspector", warnings)
        return Built(engine, precisions_from_log(log), "build log", warnings)

    def _serialise(self, library: Library, graph: Path, timings: Path) -> Any:
        trt = library.trt
        logger = library.logger
        try:
            builder = trt.Builder(logger)
        except TypeError:  # how the bindings report that no builder could be made
            return None
        model = load_graph(graph)
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        implicit = None
        if self.dla_core is not None:
            require_dla(library, builder, self.dla_core)
            flags = 0
            implicit = implicit_form(model)
        network = builder.create_network(flags)
        parser = trt.OnnxParser(network, logger)
        if not parser.parse(graph_bytes(implicit.model) if implicit else graph.read_bytes()):
            for error in map(parser.get_error, range(parser.num_errors)):
                logger.log(
                    trt.ILogger.Severity.ERROR, f"node {error.node_name()!r}: {error.desc()}"
                )
            return None
        config = self.configured(library, builder, self.shape_ranges(model))
        if self.dla_core is not None:
            place_on_dla(library, config, self.dla_core)
        if implicit and implicit.scales:
            set_scales(library, network, config, implicit)
        if library.is_rtx or not self.timing_cache:  # TensorRT-RTX times nothing while it builds
            return builder.build_serialized_network(network, config)
        for stored in (timings.read_bytes() if timings.exists() else b"", b""):
            cache = config.create_timing_cache(stored)
            if cache is not None and config.set_timing_cache(cache, False):
                break
        plan = builder.build_serialized_network(network, config)
        if plan is not None and cache is not None:
            write_bytes(timings, bytes(cache.serialize()))
        return plan

    @contextmanager
    def load(self, engine: Path) -> Iterator[Engine]:
        if not self.runs_engines():
            super().load(engine)
        with open_device() as device:
            loaded = Engine(load_library(self.library), device)
            try:
                loaded.open(
                    engine, host_code_allowed=self.version_compatible, dla_core=self.dla_core
                )
                yield loaded
            finally:
                loaded.close()
