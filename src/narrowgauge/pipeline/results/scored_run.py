"""A project's predictions, scored, with what else its stages found out about each precision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from narrowgauge.common.graph_facts import class_names
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.engines import precisions_table, share_in
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.set_checks import (
    overlap_warnings,
    shared_samples,
    size_warnings,
    skip_warnings,
)
from narrowgauge.evaluation.task import Scored, Task, Truth
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.pipeline.results.cost_estimate import CostEstimate
from narrowgauge.pipeline.results.device_results import DeviceResults
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.scheme import Scheme


@dataclass(frozen=True, kw_only=True)
class ScoredRun:
    task: Task
    truth: Truth
    runs: Mapping[str, Scored]  # by precision
    results: Results
    estimate: CostEstimate
    built: pd.DataFrame  # the precision that each layer got in each engine
    layer_costs: Mapping[str, int]  # in multiply-accumulates
    calibration_samples: int
    recipe_advice: Advice | None


def recipe_advice() -> Advice | None:
    """The better recipe that the stage `search_recipes` found, if any."""
    found = read_receipt(paths.RECIPE_SEARCH)["advice"]
    return Advice(**found) if found else None


def _scheme_warnings() -> list[str]:
    """One that INT8's scheme lacks is marked with its own precision."""
    of_int8 = Scheme.load(paths.scheme(INT8.name)).warnings
    warnings = list(of_int8)
    for path in sorted(set(paths.SCHEMES.glob("*.npz")) - {paths.scheme(INT8.name)}):
        own = (each for each in Scheme.load(path).warnings if each not in of_int8)
        warnings += [f"{path.stem.upper()}: {each}" for each in own]
    return warnings


def score_run(
    task: Task,
    devices: DeviceResults,
    label_offset: int,
    estimate: CostEstimate,
    logged: Sequence[str],
) -> ScoredRun:
    """`logged` has the warnings that the earlier stages gave."""
    calibration = Manifest.load(paths.BATCHES / "calibration")
    evaluation = Manifest.load(paths.BATCHES / "evaluation")
    model = load_graph(paths.graph(REFERENCE))
    names = class_names(model.metadata_props)
    evaluation = replace(evaluation, classes=evaluation.classes or names[label_offset:])
    precisions = devices.precisions
    measured = devices.predictions(devices.main)
    predictions = {
        name: measured.get(name) or Predictions.load(paths.predictions(name)) for name in precisions
    }
    receipts = {name: devices.receipt(name) for name in precisions}
    layer_costs = read_receipt(paths.IMPORTED)["multiply_accumulates"]
    advice = recipe_advice()

    scorer = Scorer(task, predictions[REFERENCE], Truth(evaluation, label_offset))
    truth = scorer.truth
    shared = shared_samples(calibration, evaluation)
    warnings = [
        *([advice.sentence()] if advice else []),
        *overlap_warnings(shared),
        *skip_warnings(calibration, evaluation),
        *size_warnings(evaluation, ModelInputs.load(paths.MODEL_INPUT).image),
        *_scheme_warnings(),
        *scorer.warnings(),
        *estimate.warnings,
        *devices.warnings(),
    ]
    runs = {name: scorer.score(found) for name, found in predictions.items()}
    summary: dict[str, dict[str, Any]] = {}
    engines = {}
    for precision, scored in runs.items():
        summary[precision] = {
            **scored.summary,
            "skipped": len(evaluation.skipped),
            "calibration_skipped": len(calibration.skipped),
            "calibration_overlap": len(shared),
            "graph_bytes": paths.graph(precision).stat().st_size,
            "runtime": scored.predictions.runtime,
            **estimate.figures.get(precision, {}),
        }
        receipt = receipts[precision]
        warnings += [f"{precision} engine: {warning}" for warning in receipt["warnings"]]
        if receipt["engine"]:
            for low in (each for each in QUANTIZED if each == INT8.name or each in precisions):
                summary[precision][f"{low}_share"] = share_in(
                    low, receipt["precisions"], layer_costs
                )
            summary[precision]["builder"] = receipt["builder"]
            engines[precision] = {
                "engine_bytes": receipt["engine_bytes"],
                "runtime": receipt["builder"],
            }
        if figures := devices.main_figures(precision, scorer):
            engines[precision] = figures
        if precision in measured:
            summary[precision]["device"] = figures["device"]
    warnings += [new for new in logged if not any(new in known for known in warnings)]
    unmeasured = [name for found in predictions.values() for name in scorer.unmeasured(found)]
    data_hash, _ = truth.identity
    results = Results(
        name="this run",
        data_hash=data_hash,
        metrics=scorer.task.metrics,
        summary=summary,
        engines=engines,
        outcomes={precision: scorer.outcomes(scored) for precision, scored in runs.items()},
        warnings=tuple(dict.fromkeys(warnings)),
        faults=(*scorer.faults(), *devices.faults()),
        unmeasured=tuple(dict.fromkeys(unmeasured)),
        devices=tuple(devices.rows(scorer, runs)),
        layer_times=tuple(devices.layer_times()),
    )
    return ScoredRun(
        task=scorer.task,
        truth=truth,
        runs=runs,
        results=results,
        estimate=estimate,
        built=precisions_table(receipts, layer_costs),
        layer_costs=layer_costs,
        calibration_samples=len(calibration.names),
        recipe_advice=advice,
    )
