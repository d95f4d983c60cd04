"""`narrowgauge quantize`: the pipeline's own stages, in a temporary folder and one process."""

import logging
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, write_bytes
from narrowgauge.common.precisions import QUANTIZED
from narrowgauge.common.setting_types import is_url
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration, compose
from narrowgauge.configuration.overrides import apply_overrides, split_override, typed_paths
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.template import template_folder
from narrowgauge.data.selection import Draw, usable
from narrowgauge.pipeline.held_back import held_back_text
from narrowgauge.pipeline.memo import Memo
from narrowgauge.pipeline.resolve import Resolver
from narrowgauge.pipeline.stages import calibrate, convert, fetch_dataset, fetch_model, import_model
from narrowgauge.pipeline.stages import quantize as quantize_stage
from narrowgauge.pipeline.stages.decode import decode_samples
from narrowgauge.tasks.label_checks import FolderCountError

log = logging.getLogger(__name__)
MOST_HELD_BACK = 128
_ONE_IN = 5
_NO_EVALUATION = "dataset.evaluation=null"


def _typed_settings(model: str, images: str, overrides: Sequence[str]) -> list[str]:
    """What `init` takes for the same model and images. The user's own settings win."""
    dataset = {".yaml": "ultralytics", ".yml": "ultralytics", ".json": "detection"}
    dataset |= {".npy": "arrays", ".npz": "arrays"}
    own = dict(map(split_override, overrides))
    chosen = own.get("dataset", dataset.get(Path(images).suffix.lower(), "images"))
    keys = ["path"] if chosen == "ultralytics" else ["calibration", "evaluation"]
    settings = {"model": "onnx", "model.path": model, "dataset": chosen}
    settings |= {f"dataset.{key}": images for key in keys}
    return [f"{key}={value}" for key, value in (settings | own).items()]


def _configuration(settings: Sequence[str], here: Path) -> Configuration:
    """The settings, with paths that start from `here` whichever folder is the current one."""
    conf = template_folder() / paths.CONF
    params = apply_overrides(conf, read_params(template_folder() / paths.PARAMS), settings)
    for section, key in typed_paths(params, compose(conf, params, here)):
        if not (typed := params[section][key]).startswith("${"):
            params[section][key] = str(here / Path(typed).expanduser())
    return compose(conf, params, here)


def _require_a_free_output(output: Path, configuration: Configuration) -> None:
    if output.is_dir() or output.suffix.lower() != ".onnx":
        raise NarrowgaugeError(f"--output is {output}. Give the name of a file that ends in .onnx.")
    inputs = list(configuration.sections["model"].target.local_files())
    if output.exists() and any(map(output.samefile, inputs)):
        raise NarrowgaugeError(f"--output is {output}, the model itself. Choose another name.")


def _precision(configuration: Configuration) -> str:
    for precision in sorted(QUANTIZED, key=lambda each: each != "fp8"):
        if precision in configuration.precisions:
            return precision
    raise NarrowgaugeError("precisions has nothing to quantise to. Add int8 or fp8.")


@contextmanager
def _in_temporary_folder() -> Iterator[None]:
    """The stages read and write in the current folder."""
    here = Path.cwd()
    with tempfile.TemporaryDirectory(prefix="narrowgauge-") as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(here)


def _decode(resolver: Resolver, workers: int | None, *, with_labels: bool) -> int:
    """Decode the calibration samples and those that are held back. Return the first's count."""
    settings = resolver.decode("calibration")
    assert settings.draw is not None
    fetch_dataset.run(resolver.fetch_dataset())
    sample_set = settings.dataset.make().read("calibration", paths.DATASET / "calibration")
    total = len(usable(sample_set.samples))
    if total < 2:
        raise NarrowgaugeError(
            "There is only one image, and one must be held back to measure the error. Give at "
            "least two, and better some hundreds."
        )
    held = min(MOST_HELD_BACK, max(1, total // _ONE_IN))
    count = min(settings.draw.samples, total - held)
    # A smaller draw is the start of a larger one, so the pipeline draws these same samples.
    drawn = Draw(count + held, settings.draw.seed).of(sample_set.samples)
    if not with_labels:
        drawn = [replace(each, label=None) for each in drawn]
    decode_samples(settings, replace(sample_set, samples=drawn[:count]), "calibration", workers)
    decode_samples(settings, replace(sample_set, samples=drawn[count:]), "evaluation", workers)
    return count


def _imported(settings: list[str], here: Path) -> tuple[Configuration, Resolver]:
    configuration = _configuration(settings, here)
    resolver = Resolver(configuration, Memo(paths.MEMO), on_this_host=False)
    fetch_model.run(resolver.fetch_model())
    import_model.run(resolver.import_model())
    return configuration, resolver


def _with(settings: Sequence[str], changed: str) -> list[str]:
    key = split_override(changed)[0]
    return [*(each for each in settings if split_override(each)[0] != key), changed]


def _next_step(settings: Sequence[str], images: str) -> str:
    advice = "dataset.evaluation is these same images; give it others, with labels if you can."
    if _NO_EVALUATION in settings:
        advice = "Before `dvc repro`, give dataset.evaluation images of its own."
    elif f"dataset.evaluation={images}" not in settings:
        advice = "Then run `dvc repro` in it."
    return (
        f"This command makes a project that gives the same graph, with engines and a report. "
        f"{advice}\n\n{shlex.join(['narrowgauge', 'init', 'my-project', *settings])}"
    )


def quantize_file(
    model: str, images: str, output: Path, overrides: Sequence[str], *, force: bool
) -> str:
    """Write the quantised graph, and return what to tell the user."""
    here = Path.cwd()
    if not is_url(images):
        existing(Path(images).expanduser(), "IMAGES")
    paths.allow_own_classes()
    settings = _typed_settings(model, images, overrides)
    configuration = _configuration(settings, here)
    _require_a_free_output(output, configuration)
    precision = _precision(configuration)
    with _in_temporary_folder():
        with_labels = True
        try:
            configuration, resolver = _imported(settings, here)
        except FolderCountError:
            log.warning(
                "The folders in %s do not match the model's classes, so they give no labels. For "
                "an accuracy, name the classes with dataset.classes=FILE.",
                images,
            )
            settings = _with(settings, _NO_EVALUATION)
            with_labels = False
            configuration, resolver = _imported(settings, here)
        workers = configuration.sections["decode"].shared.workers
        count = _decode(resolver, workers, with_labels=with_labels)
        calibrate.run(resolver.calibrate())
        if precision == "int8":
            quantize_stage.run(resolver.quantize())
        else:
            convert.run(resolver.convert())
        text = held_back_text(resolver.report(), resolver.evaluate(), precision)
        write_bytes(here / output, paths.graph(precision).read_bytes())
    if count != configuration.sections["calibration"].shared.samples:
        settings = _with(settings, f"calibration.samples={count}")
    wrote = f"Wrote {output}, calibrated on {count:,} images."
    return "\n\n".join([text, wrote, _next_step(settings, images)])
