"""A backend on a device: what builds, runs and times a project's models."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.auto import AutoBackend
from narrowgauge.backends.backend import Backend, Built
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.engine_build import build_engine
from narrowgauge.backends.link import Link, LocalLink
from narrowgauge.backends.session import as_it_is_run
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.devices.device import SshDevice
from narrowgauge.devices.ssh_link import ssh_link
from narrowgauge.runner.lock import sole_use
from narrowgauge.runner.machine import ONNX_RUNTIME, find_machine
from narrowgauge.runner.plugins import PluginError, load_plugins

log = logging.getLogger(__name__)


def for_onnx_runtime(model: ir.Model) -> bytes:
    """The graph as it is run here too, so that a device gives the same figures."""
    return graph_bytes(as_it_is_run(model.clone()))


@contextmanager
def graph_file(model: ir.Model) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        path.write_bytes(for_onnx_runtime(model))
        yield path


@dataclass(frozen=True)
class Site:
    backend: Backend
    remote: SshDevice | None
    scratch: Path

    def settings(self, precision: str) -> BuildSettings:
        return BuildSettings.of(self.backend).at(precision)

    @property
    def runs_graphs(self) -> bool:
        """Whether ONNX Runtime on a remote device takes TensorRT's place."""
        return self.remote is not None and self.backend.remote_library() == ONNX_RUNTIME

    @contextmanager
    def link(self, *, for_graphs: bool = False) -> Iterator[Link]:
        """A runner that has the device to itself."""
        if self.remote:
            library = ONNX_RUNTIME if for_graphs else self.backend.remote_library()
            with ssh_link(self.remote, library, BuildSettings.of(self.backend).plugins) as link:
                yield link
            return
        if not for_graphs and not self.backend.runs_engines():
            raise NarrowgaugeError(
                f"No engine can run here: {self.backend.explain()}. `narrowgauge doctor` shows "
                "what is missing, and device=ssh uses another machine."
            )
        machine = find_machine(ONNX_RUNTIME) if for_graphs else self.backend.machine()
        if not for_graphs:
            load_plugins(machine, list(map(Path, BuildSettings.of(self.backend).plugins)))
        with sole_use(log.info):
            yield LocalLink(machine, self.scratch)

    def build(self, precision: str, graph: Path, folder: Path) -> tuple[Built | None, str, bool]:
        """The engine if there is one, its builder, and whether it can run where it was built."""
        if self.runs_graphs:
            return None, ONNX_RUNTIME, False
        if self.remote:
            with self.link() as link:
                assert link.machine.gpu is not None
                if precision == "fp8" and not link.machine.gpu.has_fp8:
                    return None, link.machine.runtime, False
                built = build_engine(link, self.settings(precision), graph, folder, self.scratch)
                return built, link.machine.runtime, True
        backend = self.backend.for_precision(precision)
        can_run = backend.runs_engines()
        try:
            with sole_use(log.info) if can_run else nullcontext():  # a builder times kernels too
                return backend.build(graph, folder, self.scratch), backend.describe(), can_run
        except PluginError as error:
            if not (isinstance(self.backend, AutoBackend) and self.backend.falls_back_on_rtx()):
                raise
            log.warning("No engine is built, and ONNX Runtime evaluates the graphs. %s", error)
            return None, backend.describe(), False
