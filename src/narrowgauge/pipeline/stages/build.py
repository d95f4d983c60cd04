"""The stage that builds one precision's engine, and records what each layer got."""

import logging
from dataclasses import dataclass

from narrowgauge.backends.graph_rules import fallback_warnings, quantized_layers, rule_faults
from narrowgauge.common.files import digest, replacing_folder
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.settings.site_settings import SiteSettings
from narrowgauge.quantize.number_formats import INT8

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class BuildStageSettings(SiteSettings):
    is_for_dla: bool = False


def run(settings: BuildStageSettings, precision: str) -> None:
    site = settings.site()
    assert site is not None
    is_implicit = settings.is_for_dla and precision == INT8.name
    graph = load_graph(paths.graph(precision)).graph
    # Our own graphs passed these rules in `quantize`; this is for a model that came quantised.
    faults = rule_faults(graph, is_implicit=is_implicit)
    quantized = quantized_layers(graph, is_implicit=is_implicit)
    for fault in faults:
        log.warning("%s", fault)
    place = f"on {site.remote.host}" if site.remote else f"with {settings.builder}"
    log.info("building %s %s", precision, place)
    with replacing_folder(paths.ENGINES / precision) as folder:
        built, builder, can_run = site.build(precision, paths.graph(precision), folder)
        receipt: Settings = {"builder": builder, "engine": None, "quantised": quantized}
        warnings = []
        if built is None and not site.runs_graphs and builder != settings.builder:
            log.warning(
                "No %s engine is built, since %s has no target with that precision. FP8 needs "
                "SM89 or later. The graph is still evaluated, by ONNX Runtime.",
                precision,
                settings.builder or builder,
            )
        elif built is None:
            log.info("this backend runs the graph as it is, and builds no engine")
        else:
            warnings = [*built.warnings, *fallback_warnings(quantized, built.precisions, precision)]
            for warning in warnings:
                log.warning("%s", warning)
            warnings = faults + warnings
            receipt |= {
                "engine": built.engine.name,
                "engine_bytes": built.engine.stat().st_size,
                "precisions": built.precisions,
                "evidence": built.evidence,
            }
        write_receipt(folder, **receipt, warnings=warnings)
        # `evaluate` depends on this alone, so a new engine reruns it only where engines are run.
        runnable = None
        if built and can_run:
            runnable = {
                "name": built.engine.name,
                "sha256": digest(built.engine),
                "builder": builder,
                "variant": built.variant,
                "precisions": built.precisions,
            }
        write_receipt(folder / paths.TO_RUN, engine=runnable)
