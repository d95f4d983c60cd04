"""The stage that runs one precision's engine or graph on the evaluation samples."""

from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.devices.graph_check import GraphCheck
from narrowgauge.devices.predicting import Predictor
from narrowgauge.devices.records import DeviceRecord
from narrowgauge.devices.site import Site
from narrowgauge.evaluation.collect import OutputError
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import evaluation_manifest, run_graph
from narrowgauge.pipeline.device_files import device_file, runnable_engine
from narrowgauge.pipeline.measured_project import decoding_hash, samples_hash
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.pipeline.settings.site_settings import SiteSettings, require_same_runtime
from narrowgauge.runner.measurement import Accuracy, EngineRecord, Measurement
from narrowgauge.runner.parting import Parting

# How many samples the CPU also runs, to compare an engine with its graph.
COMPARED_SAMPLES = 256
_BATCHES = paths.BATCHES / "evaluation"


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(DecodingSettings, SiteSettings):
    pass


def _distance_from_graph(
    found: Predictions, model: ir.Model, predictor: Predictor
) -> dict[str, Any]:
    rows = range(min(COMPARED_SAMPLES, len(predictor.manifest.names)))
    expected = run_graph(model, _BATCHES, predictor.decoding, "running its graph", rows)
    distance = predictor.decoding.task.that_made(expected).distance(expected, found)
    return {**distance, "samples": len(rows), "runtime": expected.runtime}


def _save_graphs_predictions(settings: EvaluateSettings, precision: str) -> None:
    model = load_graph(paths.graph(precision))
    found = run_graph(model, _BATCHES, settings.decoding(), f"evaluating {precision}")
    found.save(paths.predictions(precision))


def _saved(found: Predictions, settings: EvaluateSettings, precision: str) -> Accuracy:
    path = paths.predictions(precision)
    found.save(path)
    place = path.relative_to(paths.MEASUREMENT.parent).as_posix()
    return Accuracy(samples_hash(), decoding_hash(settings), place, digest(path))


def _measured(settings: EvaluateSettings, site: Site, precision: str) -> Measurement:
    model = load_graph(paths.graph(precision))
    manifest = evaluation_manifest(_BATCHES)
    make = Predictor.of_kept_outputs if site.remote else Predictor.of_whole_outputs
    predictor = make(model, manifest, settings.decoding())
    built = runnable_engine(precision)
    title = f"evaluating {precision}"
    with device_file(site, precision, model, as_graph=not built) as file, site.link() as link:
        measurement = Measurement(
            precision=precision,
            graph=digest(paths.graph(precision)),
            machine=link.machine,
            build_settings=site.settings(precision).deciding(),
        )
        if not built:
            found = predictor.predict(link, file, title)
            return replace(measurement, accuracy=_saved(found, settings, precision))
        require_same_runtime(built["builder"], link.machine)
        size = file.path.stat().st_size
        engine = EngineRecord(built["sha256"], size, built["precisions"], file.dla_core)
        measurement = replace(measurement, variant=built["variant"], engine=engine)
        try:
            found = predictor.predict(link, file, title)
        except OutputError:
            # This fails too if the graph, and not its engine, is at fault.
            _save_graphs_predictions(settings, precision)
            return replace(measurement, parting=Parting())
        reference = model if precision == REFERENCE else load_graph(paths.graph(REFERENCE))
        check = GraphCheck.on(manifest, reference, settings.decoding())
        parting = check.answers(link, file, model).parting()
    return replace(
        measurement,
        accuracy=_saved(found, settings, precision),
        from_graph=_distance_from_graph(found, model, predictor),
        parting=parting,
    )


def _evaluate(settings: EvaluateSettings, precision: str) -> list[Measurement]:
    site = settings.site()
    if site and (site.runs_graphs or runnable_engine(precision)):
        return [_measured(settings, site, precision)]
    _save_graphs_predictions(settings, precision)
    return []


def run(settings: EvaluateSettings, precision: str) -> None:
    try:
        measurements = _evaluate(settings, precision)
    except OutputError as error:
        # This fails in its own words if the sample, and not the precision, is at fault.
        reference = load_graph(paths.graph(REFERENCE))
        run_graph(reference, _BATCHES, settings.decoding(), "running fp32", [error.row])
        raise NarrowgaugeError(
            f"{error.fault} The FP32 graph is sound there, so {precision} is at fault. Calibrate "
            "on samples like this one, or name the last layers in calibration.exclude."
        ) from error
    DeviceRecord(measurements).save(paths.evaluated(precision))
