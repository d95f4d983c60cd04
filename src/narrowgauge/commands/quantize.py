"""`narrowgauge quantize`: the work of the pipeline's stages, in one process and with no project."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from narrowgauge.commands.quantize_settings import (
    NO_EVALUATION,
    has_evaluation_set,
    next_step,
    project_settings,
)
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.files import existing, typed_path, write_bytes
from narrowgauge.common.graphs import graph_bytes, load_graph, save_graph
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.common.seal import free_target, sealed
from narrowgauge.common.setting_types import SPLITS, Split, is_url
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration, compose
from narrowgauge.configuration.overrides import apply_overrides, change_typed_paths
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.template import template_folder
from narrowgauge.data.dataset import SampleSet
from narrowgauge.data.frames import stretch_of, with_frames
from narrowgauge.data.selection import Draw, first_and_rest, together, usable
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.models.dequantize import is_quantized
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.results.held_back import held_back_text
from narrowgauge.pipeline.settings.resolve import Resolver
from narrowgauge.pipeline.stages.decode import decode_samples
from narrowgauge.pipeline.stages.import_model import imported
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.observe import observe
from narrowgauge.tasks.label_checks import FolderCountError

log = logging.getLogger(__name__)
MOST_HELD_BACK = 128
_ONE_IN = 5
_FP32_NAME = "fp32.onnx"


def _configuration(settings: Mapping[str, str]) -> Configuration:
    """The settings, with absolute paths, since a stage would start others from its project."""
    conf = template_folder() / paths.CONF
    overrides = list(map("=".join, settings.items()))
    params = apply_overrides(conf, read_params(template_folder() / paths.PARAMS), overrides)
    configuration = compose(conf, params, Path.cwd())

    def absolute(_typed: str, found: str) -> str:
        return str(Path.cwd() / typed_path(found)).replace("${", "\\${")

    change_typed_paths(params, configuration, absolute)
    return compose(conf, params, Path.cwd())


def _precision(configuration: Configuration) -> str:
    asked = [precision for precision in configuration.precisions if precision in QUANTIZED]
    if len(asked) != 1:
        raise NarrowgaugeError(
            f"precisions has {' and '.join(asked) or 'nothing to quantise to'}, and `quantize` "
            "writes one graph. Name int8 or fp8."
        )
    return asked[0]


def _import(configuration: Configuration, folder: Path) -> tuple[Resolver, ModelInputs]:
    """Leave the FP32 graph in the folder."""
    resolver = Resolver(configuration, Memo(folder / paths.MEMO), on_this_host=False)
    source = configuration.sections["model"].target
    source.fetch(folder)
    if is_quantized(original := source.load(folder)):
        raise NarrowgaugeError(
            f"{source.path} is quantised already. Give the float model. To check this one, use "
            "`narrowgauge lint`, or a project from `narrowgauge init`."
        )
    model, inputs = imported(resolver.import_model(), original)
    save_graph(model, folder / _FP32_NAME)
    return resolver, inputs


def _holding_back(found: SampleSet, draw: Draw, *, with_labels: bool) -> list[SampleSet]:
    """The samples to calibrate on, and those to measure on."""
    total = len(usable(found.samples))
    if total < 2:
        raise NarrowgaugeError(
            "There is only one image, and one must be held back to measure the error. Give at "
            "least two, and better some hundreds."
        )
    held = min(MOST_HELD_BACK, max(1, total // _ONE_IN))
    count = min(draw.samples, total - held)
    # A smaller draw is the start of a larger one, so the pipeline draws these same samples.
    drawn = Draw(count + held, draw.seed).of(found.samples)
    if not with_labels:
        drawn = [replace(each, label=None) for each in drawn]
    from_the_end = together(list(map(stretch_of, drawn)), reversed(range(len(drawn))))
    held_rows, rows = first_and_rest(from_the_end, held)
    return [replace(found, samples=[drawn[i] for i in part]) for part in (rows[:count], held_rows)]


def _prepare(
    settings: dict[str, str], configuration: Configuration, folder: Path
) -> tuple[Resolver, ModelInputs, list[Manifest]]:
    """Import the model and decode both splits. `settings` is made to say what was done."""
    with_labels = True
    try:
        resolver, inputs = _import(configuration, folder)
    except FolderCountError:
        if has_evaluation_set(settings):
            raise
        log.warning(
            "The folders of IMAGES do not match the model's classes, so they give no labels. For "
            "an accuracy, name the classes with dataset.classes=FILE."
        )
        settings |= NO_EVALUATION
        with_labels = False
        resolver, inputs = _import(_configuration(settings), folder)
    for split in SPLITS:
        (folder / "dataset" / split).mkdir(parents=True)
    resolver.fetch_dataset().dataset.make().fetch(folder / "dataset")

    def read(split: Split) -> SampleSet:
        dataset = resolver.decode(split).dataset.make()
        return dataset.read_for(inputs, split, folder / "dataset" / split)

    draw = resolver.decode("calibration").draw
    assert draw is not None
    if has_evaluation_set(settings):
        sets = [resolver.decode(split).drawn(read(split)) for split in SPLITS]
    else:
        skips = resolver.decode("calibration").skip_unreadable
        frames = draw.samples + MOST_HELD_BACK
        found = with_frames(read("calibration"), frames, skip_unreadable=skips)
        sets = _holding_back(found, draw, with_labels=with_labels)
    if (count := len(sets[0].samples)) < draw.samples:
        if "calibration.samples" in settings:
            message = "calibration.samples is %d, and only %d images are free for it."
            log.warning(message, draw.samples, count)
        if not has_evaluation_set(settings):
            settings["calibration.samples"] = str(count)
    workers = configuration.sections["decode"].shared.workers
    manifests = [
        decode_samples(resolver.decode(split), samples, inputs, folder / split, workers)
        for split, samples in zip(SPLITS, sets, strict=True)
    ]
    return resolver, inputs, manifests


def quantize_file(
    model: str, images: str, output: Path, overrides: Sequence[str], *, force: bool
) -> str:
    """Write the quantised graph, and return what to tell the user."""
    if not is_url(images):
        existing(typed_path(images), "IMAGES")
    paths.allow_own_classes()
    settings = project_settings(model, images, overrides)
    configuration = _configuration(settings)
    model_files = list(configuration.sections["model"].target.local_files())
    target = partial(free_target, output, model_files, force=force, to_force="--force")
    if Path(os.path.realpath(output)).suffix.lower() != ".onnx":
        raise NarrowgaugeError(f"--output is {output}. Give the name of a file that ends in .onnx.")
    target()
    precision = _precision(configuration)
    with tempfile.TemporaryDirectory(prefix="narrowgauge-") as folder:
        resolver, inputs, (calibration, held) = _prepare(settings, configuration, Path(folder))
        # Each step gets its own copy, as each stage does.
        fp32 = partial(load_graph, Path(folder, _FP32_NAME))
        graphs = {REFERENCE: fp32()}
        samples = stored_feeds(calibration, input_specs(graphs[REFERENCE].graph))
        statistics = observe(fp32(), samples, calibration.names)
        if "precisions" in settings and "fp16" in configuration.precisions:
            graphs["fp16"] = to_fp16(fp32(), statistics)
        quantized = resolver.quantize().quantized(fp32(), statistics, precision, calibration)
        graphs[precision] = quantized.model
        content = sealed(graph_bytes(quantized.model))
        advice = resolver.search_recipes().advice(fp32(), inputs, calibration)
        origin = "of the evaluation set" if has_evaluation_set(settings) else "that were held back"
        decoding = resolver.evaluate().decoding()
        text = held_back_text(configuration, decoding, graphs, calibration, held, advice, origin)
    write_bytes(target(), content)  # checked again, since a file may have been saved there by now
    wrote = f"Wrote {output}, calibrated on {len(calibration.names):,} images."
    # A project spreads its frames over the stretches that were held back too.
    is_same = has_evaluation_set(settings) or not (calibration.stretches or held.stretches)
    return "\n\n".join([text, wrote, next_step(settings, gives_same_graph=is_same)])
