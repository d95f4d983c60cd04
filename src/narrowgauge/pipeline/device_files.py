"""The file that a device runs for each of a project's precisions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.configuration import paths
from narrowgauge.devices.site import Site, graph_file
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.runner.machine import ModelFile


def runnable_engine(precision: str) -> dict[str, Any] | None:
    """What `build` noted of the precision's engine, if the device can run it."""
    built: dict[str, Any] | None = read_receipt(paths.ENGINES / precision / paths.TO_RUN)["engine"]
    return built


@contextmanager
def device_file(
    site: Site, precision: str, model: ir.Model, *, as_graph: bool
) -> Iterator[ModelFile]:
    settings = site.settings(precision)
    facts = GraphFacts.of(model)
    if as_graph:
        with graph_file(model) as path:
            yield settings.engine_file(path, facts)
        return
    built = runnable_engine(precision) or {"name": f"{precision}.engine", "sha256": None}
    path = paths.ENGINES / precision / built["name"]
    if not path.is_file() or digest(path) != built["sha256"]:
        raise NarrowgaugeError(
            f"{path} is not the engine that was built. Run `dvc repro` to build it again."
        )
    yield settings.engine_file(path, facts)
