"""`narrowgauge doctor`: what the device has, what would run there, and whether that works."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.backends.session import Session
from narrowgauge.commands.current import configuration_with, site_of
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import save_graph
from narrowgauge.data.stored.stored_samples import StoredFeeds
from narrowgauge.devices.site import Site
from narrowgauge.devices.ssh_link import remote_inventory
from narrowgauge.runner.machine import inventory
from narrowgauge.runner.readings.reading import Reading

TOLERANCE = 1e-3


def _tiny_model_error(site: Site, folder: Path) -> tuple[str, float]:
    """The runtime, and how far its output is from ONNX Runtime's here."""
    random = np.random.default_rng(0)
    weights = ir.tensor(random.standard_normal((8, 4, 3, 3), np.float32), name="w")
    text = """<ir_version: 8, opset_import: ["": 17]>
        tiny (float[N,4,8,8] x) => (float[N,8,6,6] y) { y = Conv(x, w) }"""
    model = ir.from_onnx_text(text, [weights])
    batch = random.standard_normal((3, 4, 8, 8), np.float32)
    graph = folder / "tiny.onnx"
    save_graph(model, graph)
    built, _, _ = site.build("fp32", graph, folder)
    file = site.settings("fp32").engine_file(built.engine if built else graph)
    with site.link() as link:
        batches = link.run(file, SampleChunks(StoredFeeds({"x": batch}), range(3)), Reading())
        found = np.concatenate([outputs["y"] for _, outputs in batches])
    error = np.abs(found - Session(model).run({"x": batch})["y"]).max()
    return link.machine.runtime, float(error)


def findings(settings: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site = site_of(configuration_with(settings), scratch=folder)
        if site.remote:
            yield "device", site.remote.host
            yield from remote_inventory(site.remote).items()
        else:
            yield from inventory().items()
            yield "backend", site.backend.explain()
            if not site.backend.runs_engines():
                yield "test engine", "not run, since no engine can run here"
                return
        runtime, error = _tiny_model_error(site, folder)
    if site.remote:
        yield "backend", runtime
    if not error <= TOLERANCE:
        raise NarrowgaugeError(
            f"A tiny model's output differs from ONNX Runtime's by {error:.2g}. Check that the "
            "driver suits this TensorRT, and install both again."
        )
    title = "test graph" if site.runs_graphs else "test engine"
    yield title, f"ran, and is within {error:.1g} of ONNX Runtime here"
