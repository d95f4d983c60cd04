"""The page of two models that a program gave, with no project behind them."""

from collections.abc import Mapping
from importlib import metadata

import onnx_ir as ir
import pandas as pd

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Rows
from narrowgauge.common.graphs import stored_tensors
from narrowgauge.common.precisions import FALLBACK, QUANTIZED, REFERENCE
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.engines import precisions_table
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.layer_table import COLUMNS
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Scored
from narrowgauge.models.dequantize import given_precision, is_quantized
from narrowgauge.pipeline.results.cost_estimate import CostEstimate
from narrowgauge.report.page import Page

_THUMBNAILS = 24
_PROJECT = Advice(
    "Make a project, to build and time engines, rank the layers, and set limits of your own.",
    instead="narrowgauge init my-project model=onnx model.path=MODEL.onnx",
)


def precision_of(model: ir.Model, name: str) -> str:
    if is_quantized(model):
        return given_precision(model)
    if any(each.dtype == ir.DataType.FLOAT16 for each in stored_tensors(model)):
        return FALLBACK
    raise NarrowgaugeError(
        f"{name} is in FP32, and the page shows what a lower precision costs. Give the quantised "
        "or FP16 model second, or use evaluate_model."
    )


def given_page_html(
    scorer: Scorer,
    runs: Mapping[str, Scored],
    graph: ir.Model,
    images: Rows | None,
    names: Mapping[str, str],
    tuned_for: TunedFor,
) -> str:
    """`runs` and `names` are by precision, with the reference first. `graph` is the other's."""
    _, precision = runs
    estimate = CostEstimate()
    if precision in QUANTIZED:
        estimate.add(precision, graph, tuned_for, BuildSettings().opt_batch)
    runtime = runs[REFERENCE].predictions.runtime
    results = Results(
        name="this run",
        data_hash=scorer.truth.identity[0],
        metrics=scorer.task.metrics,
        summary={
            name: {**run.summary, "runtime": runtime, **estimate.figures.get(name, {})}
            for name, run in runs.items()
        },
        engines={},
        outcomes={name: scorer.outcomes(run) for name, run in runs.items()},
        warnings=(*scorer.warnings(), *estimate.warnings),
        faults=tuple(scorer.faults()),
        unmeasured=tuple(scorer.unmeasured()),
    )
    judgement = Judgement(Limits())
    judgement.against_fp32(results)
    judgement.note_speed(results)
    provenance = {
        "model": names[precision],
        "reference": names[REFERENCE],
        "evaluation": f"{results.samples:,} samples",
        "task": scorer.task.name,
        "run by": runtime,
        "narrowgauge": metadata.version("narrowgauge"),
    }
    page = Page(
        judgement=judgement,
        remedies=[_PROJECT],
        results=results,
        lints=estimate.verdicts,
        task=scorer.task,
        truth=scorer.truth,
        runs=runs,
        images=images,
        most_thumbnails=_THUMBNAILS,
        worst_layers=[],
        planned=pd.DataFrame(columns=COLUMNS),
        built=precisions_table({}, {}),
        provenance=provenance,
        settings={},
    )
    return page.html()
