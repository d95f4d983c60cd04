"""The stage that builds one precision's engine, and records what each layer got."""

import logging
from dataclasses import dataclass

from narrowgauge.backends.backend import Backend
from narrowgauge.backends.graph_rules import fallback_warnings, quantized_layers, rule_faults
from narrowgauge.common.files import digest, replacing_folder
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings
from narrowgauge.pipeline.current_backend import current_backend
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.settings_file import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildStageSettings:
    backend: Target[Backend]
    builder: str | None  # how the backend describes itself; None when resolved for another host
    is_for_dla: bool = False


def run(settings: BuildStageSettings, precision: str) -> None:
    configured = current_backend(settings.backend, settings.builder)
    backend = configured.for_precision(precision)
    builder = backend.describe()
    is_implicit = settings.is_for_dla and precision == "int8"
    graph = load_graph(paths.graph(precision)).graph
    # Our own graphs passed these rules in `quantize`; this is for a model that came quantised.
    faults = rule_faults(graph, is_implicit=is_implicit)
    quantized = quantized_layers(graph, is_implicit=is_implicit)
    for fault in faults:
        log.warning("%s", fault)
    log.info("building %s with %s", precision, builder)
    with replacing_folder(paths.ENGINES / precision) as folder:
        built = backend.build(paths.graph(precision), folder, paths.user_root() / paths.SCRATCH)
        receipt: Settings = {"builder": builder, "engine": None, "warnings": []}
        if built is None and builder != settings.builder:
            log.warning(
                "No %s engine is built, since %s has no target with that precision. FP8 needs "
                "SM89 or later. The graph is still evaluated, by ONNX Runtime.",
                precision,
                settings.builder,
            )
        elif built is None:
            log.info("this backend runs the graph as it is, and builds no engine")
        else:
            warnings = [*built.warnings, *fallback_warnings(quantized, built.precisions, precision)]
            for warning in warnings:
                log.warning("%s", warning)
            receipt |= {
                "engine": built.engine.name,
                "engine_bytes": built.engine.stat().st_size,
                "quantised": quantized,
                "precisions": built.precisions,
                "evidence": built.evidence,
                "warnings": faults + warnings,
            }
        write_receipt(folder, **receipt)
        # `evaluate` depends on this alone, so a new engine reruns it only where engines are run.
        runnable = None
        if built and backend.runs_engines():
            runnable = {
                "name": built.engine.name,
                "sha256": digest(built.engine),
                "builder": settings.builder,
            }
        write_receipt(folder / paths.TO_RUN, engine=runnable)
