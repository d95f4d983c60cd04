"""`narrowgauge export`: a folder with all that a target needs to build and run the model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.graph_rules import quantized_layers
from narrowgauge.backends.session import Session
from narrowgauge.commands.current import bring_up_to_date, configuration
from narrowgauge.commands.standing import standing_of
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, input_specs
from narrowgauge.common.files import filling_folder
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.precisions import FALLBACK, PRECISIONS, REFERENCE
from narrowgauge.common.setting_types import SPLITS
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration
from narrowgauge.configuration.tuned_file import read_tuned
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.deployment.builds import Builds
from narrowgauge.deployment.bundle import Bundle
from narrowgauge.deployment.deepstream import Nvinfer
from narrowgauge.deployment.labels import class_labels
from narrowgauge.deployment.version import TensorRTVersion
from narrowgauge.evaluation.first_look import outputs_on_noise
from narrowgauge.pipeline.measured_project import decoding_settings, project_identity
from narrowgauge.quantize.cache import read_cache

log = logging.getLogger(__name__)


def _precisions(
    current: Configuration, version: TensorRTVersion, asked: str | None
) -> tuple[list[str], str]:
    """The precisions to export, and the one to deploy."""
    has_fp8 = "fp8" in current.precisions and version.has_fp8_convolutions
    exported = [name for name in PRECISIONS if name != "fp8" or has_fp8]
    if asked not in (None, *exported):
        raise NarrowgaugeError(
            f"--precision {asked} needs fp8 among `precisions` in params.yaml, and --tensorrt 10.2 "
            "or later."
        )
    if "fp8" in current.precisions and not has_fp8:
        log.warning("FP8 is left out, since TensorRT %s has no FP8 convolutions.", version)
    tuned = read_tuned(paths.TUNED)
    if not asked and tuned and tuned.plan and tuned.plan.precision in exported:
        return exported, tuned.plan.precision
    return exported, asked or ("fp8" if has_fp8 and "int8" not in current.precisions else "int8")


def _nvinfer(
    current: Configuration, model: ir.Model, manifest: Manifest, samples: Sequence[Feed]
) -> Nvinfer:
    inputs = ModelInputs.load(paths.MODEL_INPUT)
    decoding = decoding_settings(current).decoding()
    if samples:
        session = Session(model)
        decoding = replace(decoding, facts=session.facts)
        outputs = decoding.batch(session.run(samples[0]), samples[0], manifest, range(1))
    else:
        outputs = outputs_on_noise(model, inputs, decoding)
    is_ready_made = bool(manifest.names) and manifest.recipe is None
    recipe = None if is_ready_made else current.sections["preprocess"].target
    return Nvinfer(recipe, inputs, decoding.task.suited_to(outputs), outputs)


def export(
    target_folder: Path, tensorrt: str, precision: str | None, *, with_evaluation: bool, force: bool
) -> None:
    """Write the folder, unless the graph to deploy failed the gate."""
    if target_folder.exists() and (target_folder.is_file() or any(target_folder.iterdir())):
        raise NarrowgaugeError(f"{target_folder} exists and is not empty. Choose a new folder.")
    version = TensorRTVersion.parse(tensorrt)
    current = configuration()
    current.require_plugins()
    precisions, deployed = _precisions(current, version, precision)
    bring_up_to_date("quantize", *(f"decode@{split}" for split in SPLITS))
    graphs = {name: load_graph(paths.graph(name)) for name in precisions}
    if precision is None and not quantized_layers(graphs[deployed].graph):
        deployed = FALLBACK  # quantising paid nowhere, so that graph is FP16 too
    limits = current.sections["compare"].shared
    standing = standing_of(limits, precisions, deployed, is_asked=precision is not None)
    if standing.has_failed and not force:
        raise NarrowgaugeError(
            f"{standing.warnings[0]} Nothing was exported. report/index.html says what to change. "
            "Or deploy another with --precision, or this one anyway with --force."
        )
    for warning in standing.warnings:
        log.warning("%s", warning)
    manifests = [Manifest.load(paths.BATCHES / split) for split in SPLITS]
    if with_evaluation and not manifests[-1].names:
        raise NarrowgaugeError("--with-evaluation needs an evaluation set. Set dataset.evaluation.")
    # The evaluation set's samples, if the project has one.
    manifest = next((each for each in reversed(manifests) if each.names), manifests[0])
    feeds = stored_feeds(manifest, input_specs(graphs[REFERENCE].graph))
    samples = list(feeds.batches(range(min(1, len(feeds))), 1))
    nvinfer = _nvinfer(current, graphs[REFERENCE], manifest, samples)
    classes = next((each.classes for each in reversed(manifests) if each.classes), [])
    offset = current.sections["model"].shared.label_offset
    settings = BuildSettings.of(current.sections["backend"].target)
    is_for_dla = current.sections["tuned_for"].target.is_implicit
    bundle = Bundle(
        builds=Builds(version, settings, graphs, is_for_dla),
        precision=standing.deployed,
        nvinfer=nvinfer,
        labels=class_labels(nvinfer.task, nvinfer.outputs, classes, offset),
        samples=feeds,
        project=project_identity(current),
        with_evaluation=with_evaluation,
        plain_scales=read_cache(paths.CALIBRATION_CACHE).scales,
        warnings=standing.warnings,
        assurance=standing.assurance,
    )
    with filling_folder(target_folder) as folder:
        bundle.write(folder)
    for loss in () if nvinfer.obstacles() else nvinfer.losses():
        log.warning("%s", loss)
    log.info(
        "exported for TensorRT %s, to deploy %s; see --tensorrt and --precision",
        version,
        standing.deployed,
    )
