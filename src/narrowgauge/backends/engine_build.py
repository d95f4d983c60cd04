"""From a graph to an engine, in the form of the graph that the device's TensorRT takes."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.backend import Built
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.implicit import implicit_form
from narrowgauge.backends.link import Link
from narrowgauge.backends.plugin_libraries import refuse_missing_plugin
from narrowgauge.backends.variants.graph_variants import CONVERSIONS, computes_in_fp16, kept_in_fp32
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import write_bytes, write_text
from narrowgauge.common.graphs import graph_bytes, load_graph
from narrowgauge.runner.building import BuildJob
from narrowgauge.runner.engine_layers import precisions_from_log
from narrowgauge.runner.library import logged_failure
from narrowgauge.runner.measurement import AS_MADE, VARIANTS, variants_to_try

log = logging.getLogger(__name__)
LOG_NAME = "build.log"
# TensorRT says these of every graph with FP16 scales, with an int64 input or output, or with an
# empty constant, as an old Resize has. Nothing is lost, and there is no remedy.
_HARMLESS = re.compile(
    r"Converting conv (activation|weight) scales to fp32|has Int64 binding|Empty initializer"
    r"|generated with INT64 weights|outside the range of INT32"
)


class BuildError(NarrowgaugeError):
    """The builder was reached, and refused the graph."""


def _is_quantised(model: ir.Model) -> bool:
    return any(node.op_type == "DequantizeLinear" for node in model.graph)


def has_fp16_scales(model: ir.Model) -> bool:
    return _is_quantised(model) and computes_in_fp16(model)


def _has_fp8(model: ir.Model) -> bool:
    return any(
        value.dtype == ir.DataType.FLOAT8E4M3FN for value in model.graph.initializers.values()
    )


@dataclass(frozen=True)
class Attempt:
    model: ir.Model
    job: BuildJob


def attempt_with(model: ir.Model, variant: str, settings: BuildSettings) -> Attempt:
    job = replace(settings.job(), ranges=settings.shape_ranges(model), has_fp8=_has_fp8(model))
    form = CONVERSIONS[variant](model)
    flags = ["INT8"] if _is_quantised(model) else []
    pinned = {}
    if variant != AS_MADE and computes_in_fp16(model):
        flags.append("FP16")
        pinned = dict.fromkeys(kept_in_fp32(model, form), "float32")
    if settings.dla_core is not None:  # which takes no Q/DQ, and no types from the graph
        implicit = implicit_form(form)
        form = implicit.model
        pinned |= dict.fromkeys(implicit.float_layers, "float16")
        job = replace(job, flags=sorted({*flags, "FP16"}), pinned=pinned, scales=implicit.scales)
    elif variant != AS_MADE and not job.has_fp8:
        job = replace(job, flags=flags, pinned=pinned)
    return Attempt(form, job)


def _warnings(build_log: str) -> tuple[str, ...]:
    lines = dict.fromkeys(line for line in build_log.splitlines() if line.startswith("[WARNING] "))
    return tuple(line for line in lines if not _HARMLESS.search(line))


def build_engine(
    link: Link, settings: BuildSettings, graph: Path, folder: Path, scratch: Path
) -> Built:
    """The engine and its log go into `folder`, and the log of a failure into `scratch`."""
    model = load_graph(graph)
    machine = link.machine
    logs: list[str] = []
    has_halves = has_fp16_scales(model)
    for variant in variants_to_try(machine.library, machine.version, has_fp16_scales=has_halves):
        if logs:
            log.warning(
                "%s did not build as it is, and is tried with %s.", graph, VARIANTS[variant]
            )
        attempt = attempt_with(model, variant, settings)
        outcome = link.build(graph_bytes(attempt.model), attempt.job)
        logs.append(outcome.log)
        if outcome.plan is not None:
            break
        refuse_missing_plugin(model.graph, outcome.log.splitlines(), machine.runtime)
    else:
        kept_log = scratch / f"{graph.stem}-{LOG_NAME}"
        write_text(kept_log, "".join(logs))
        remedy = (
            "Change the layers that it names, or choose backend=onnxruntime to measure accuracy "
            f"without engines. The whole log is {kept_log}."
        )
        what = f"{machine.runtime} could not build {graph}."
        raise BuildError(str(logged_failure(what, "".join(logs).splitlines(), remedy)))
    engine = folder / f"{graph.stem}.engine"
    write_text(folder / LOG_NAME, "".join(logs))
    write_bytes(engine, outcome.plan)
    inspected = link.node_precisions(settings.engine_file(engine)) if machine.gpu else {}
    return Built(
        engine,
        precisions=inspected or precisions_from_log(outcome.log),
        evidence="engine inspector" if inspected else "build log",
        warnings=_warnings(outcome.log),
        variant=variant,
    )
