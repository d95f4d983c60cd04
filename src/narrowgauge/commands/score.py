"""`narrowgauge score`: an engine of the user's own, measured on the project's device."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from narrowgauge.commands.current import bring_up_to_date, configuration, site_of
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest, existing, replacing_folder
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration
from narrowgauge.devices.predicting import Predictor
from narrowgauge.devices.records import RECORD_NAME, DeviceRecord
from narrowgauge.devices.site import graph_file
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import evaluation_manifest
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.single_run import judged_alone
from narrowgauge.evaluation.task import Truth
from narrowgauge.models.stand_ins import inherit_functions
from narrowgauge.pipeline.device_files import device_file, runnable_engine
from narrowgauge.pipeline.measured_project import decoding_settings, project_identity
from narrowgauge.runner.measurement import AS_MADE, Accuracy, EngineRecord, Measurement

log = logging.getLogger(__name__)
_PREDICTIONS = "predictions.npz"


def _measure(
    current: Configuration, path: Path, predictor: Predictor, folder: Path
) -> DeviceRecord:
    """The project's FP16 is timed in the same rounds, if it has one."""
    site = site_of(current)
    is_graph = path.suffix.lower() == ".onnx"
    reference = load_graph(paths.graph(REFERENCE))
    facts = GraphFacts.of(reference)
    with ExitStack() as cleanup:
        own = path
        if is_graph:
            model = load_graph(path)
            inherit_functions(model, reference)
            own = cleanup.enter_context(graph_file(model))
        files = {path.name: site.settings("int8").engine_file(own, facts)}
        fp16_engine = (
            None if is_graph or "fp16" not in current.precisions else runnable_engine("fp16")
        )
        if is_graph or fp16_engine:
            fp16 = device_file(site, "fp16", load_graph(paths.graph("fp16")), as_graph=is_graph)
            files["fp16"] = cleanup.enter_context(fp16)
        link = cleanup.enter_context(site.link(for_graphs=is_graph))
        predictor.predict(link, files[path.name], "scoring").save(folder / _PREDICTIONS)
        timings = link.time(files, predictor.chunks)
    identity = project_identity(current)
    predictions_hash = digest(folder / _PREDICTIONS)
    measurements = [
        Measurement(
            precision=path.name,
            graph=identity.graphs[REFERENCE],
            machine=link.machine,
            build_settings=None,
            engine=None if is_graph else EngineRecord.of(files[path.name], {}),
            accuracy=Accuracy(identity.samples, identity.decoding, _PREDICTIONS, predictions_hash),
            timing=timings[path.name],
        )
    ]
    if "fp16" in timings:
        variant = fp16_engine["variant"] if fp16_engine else AS_MADE
        settings = identity.build_settings
        baseline = Measurement("fp16", identity.graphs["fp16"], link.machine, settings, variant)
        measurements.append(replace(baseline, timing=timings["fp16"]))
    return DeviceRecord(measurements, current.sections["device"].target.name)


def score_engine(path: Path, output: str | None) -> dict[str, Any]:
    current = configuration()
    existing(path, "ENGINE")
    is_graph = path.suffix.lower() == ".onnx"
    site = site_of(current)
    with site.link(for_graphs=is_graph) as link:  # before the long part, in case it does not load
        if not is_graph:
            if not link.machine.builds_engines:
                raise NarrowgaugeError(f"{path} needs TensorRT, and backend is onnxruntime.")
            link.node_precisions(site.settings("int8").engine_file(path))
    baseline = ["build@fp16"] if "fp16" in current.precisions else []
    bring_up_to_date(f"evaluate@{REFERENCE}", "quantize", *baseline)
    manifest = evaluation_manifest(paths.BATCHES / "evaluation")
    decoding = decoding_settings(current).decoding()
    decoding = replace(decoding, output=output or decoding.output)
    predictor = Predictor.of_whole_outputs(load_graph(paths.graph(REFERENCE)), manifest, decoding)
    target = paths.SCORED / path.name
    with replacing_folder(target) as folder:
        record = _measure(current, path, predictor, folder)
        record.save(folder / RECORD_NAME)
    found = Predictions.load(target / _PREDICTIONS)
    reference = Predictions.load(paths.predictions(REFERENCE))
    truth = Truth(manifest, current.sections["model"].shared.label_offset)
    scorer = Scorer(decoding.task, reference, truth)
    limits = current.sections["compare"].shared
    judgement = judged_alone(limits, scorer, reference, "engine", found)
    failed = [f"{check.sentence()}." for check in judgement.checks if check.verdict == "fail"]
    for warning in (*judgement.problems, *failed, *judgement.warnings()):
        log.warning("%s", warning)
    return {
        **scorer.score(found).summary,
        **record.figures(record.measurements[0]),
        "reference_runtime": reference.runtime,
        "verdict": judgement.verdict,
        "measurement": (target / RECORD_NAME).as_posix(),
    }
