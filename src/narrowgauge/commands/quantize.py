"""`narrowgauge quantize`: the pipeline's own stages, in a temporary folder and one process."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from narrowgauge.commands.quantize_settings import (
    NO_EVALUATION,
    has_evaluation_set,
    next_step,
    project_settings,
)
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, typed_path, write_bytes
from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.common.seal import is_sealed
from narrowgauge.common.setting_types import SPLITS, is_url
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration, compose
from narrowgauge.configuration.overrides import apply_overrides, typed_paths
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.template import template_folder
from narrowgauge.data.selection import Draw, usable
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.results.held_back import held_back_text
from narrowgauge.pipeline.settings.resolve import Resolver
from narrowgauge.pipeline.stages import (
    calibrate,
    fetch_dataset,
    fetch_model,
    import_model,
    search_recipes,
)
from narrowgauge.pipeline.stages import quantize as quantize_stage
from narrowgauge.pipeline.stages.decode import decode_samples, read_split
from narrowgauge.tasks.label_checks import FolderCountError

log = logging.getLogger(__name__)
MOST_HELD_BACK = 128
_ONE_IN = 5


def _configuration(settings: Mapping[str, str], here: Path) -> Configuration:
    """The settings, with paths that start from `here` whichever folder is the current one."""
    conf = template_folder() / paths.CONF
    overrides = list(map("=".join, settings.items()))
    params = apply_overrides(conf, read_params(template_folder() / paths.PARAMS), overrides)
    configuration = compose(conf, params, here)
    for section, key in typed_paths(params, configuration):
        found = getattr(configuration.sections[section].target, key)
        if found and not is_url(found):
            params[section][key] = found.replace("${", "\\${")
    return compose(conf, params, here)


def _free_output(output: Path, model_files: Sequence[Path], *, force: bool) -> Path:
    """The file to write, behind any link, once it is sure that nothing of the user's is there."""
    real = Path(os.path.realpath(output))
    named = f"--output is {output}" + (f", a link to {real}" if output.is_symlink() else "")
    if real.exists() and any(map(real.samefile, model_files)):
        raise NarrowgaugeError(f"{named}, the model itself. Choose another name.")
    if real.suffix.lower() != ".onnx" or (real.exists() and not real.is_file()):
        raise NarrowgaugeError(f"{named}. Give the name of a file that ends in .onnx.")
    folder = next(filter(Path.exists, real.parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise NarrowgaugeError(f"{named}, and {folder} is no folder to write in. Choose another.")
    if real.exists() and real.stat().st_size and not (force or is_sealed(real)):
        raise NarrowgaugeError(
            f"{named}, which narrowgauge did not write, or which has been changed since. Choose "
            "another name, or replace it with --force."
        )
    return real


def _precision(configuration: Configuration) -> str:
    asked = [precision for precision in configuration.precisions if precision in QUANTIZED]
    if not asked:
        raise NarrowgaugeError("precisions has nothing to quantise to. Add int8 or fp8.")
    if len(asked) > 1:
        raise NarrowgaugeError(
            f"precisions has {' and '.join(asked)}, and `quantize` writes one graph. Name one."
        )
    return asked[0]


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


def _decode_both(resolver: Resolver, workers: int | None) -> None:
    for split in SPLITS:
        settings = resolver.decode(split)
        sample_set = read_split(settings, split)
        if settings.draw:
            sample_set = replace(sample_set, samples=settings.draw.of(sample_set.samples))
        decode_samples(settings, sample_set, split, workers)


def _decode_holding_back(resolver: Resolver, workers: int | None, *, with_labels: bool) -> int:
    """Decode the calibration samples and those that are held back. Return the first's count."""
    settings = resolver.decode("calibration")
    assert settings.draw is not None
    sample_set = read_split(settings, "calibration")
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


def _imported(settings: Mapping[str, str], here: Path) -> Resolver:
    resolver = Resolver(_configuration(settings, here), Memo(paths.MEMO), on_this_host=False)
    fetch_model.run(resolver.fetch_model())
    import_model.run(resolver.import_model())
    if paths.GIVEN_INT8.exists():
        raise NarrowgaugeError(
            f"{settings['model.path']} is quantised already. Give the float model. To check this "
            "one, use `narrowgauge lint`, or a project from `narrowgauge init`."
        )
    fetch_dataset.run(resolver.fetch_dataset())
    return resolver


def _prepare(
    settings: dict[str, str], configuration: Configuration, here: Path
) -> tuple[dict[str, str], Resolver]:
    """Import the model and decode the samples. Return the settings that say what was done."""
    workers = configuration.sections["decode"].shared.workers
    if has_evaluation_set(settings):
        resolver = _imported(settings, here)
        _decode_both(resolver, workers)
        return settings, resolver
    with_labels = True
    try:
        resolver = _imported(settings, here)
    except FolderCountError:
        log.warning(
            "The folders of IMAGES do not match the model's classes, so they give no labels. For "
            "an accuracy, name the classes with dataset.classes=FILE."
        )
        settings = settings | NO_EVALUATION
        with_labels = False
        resolver = _imported(settings, here)
    count = _decode_holding_back(resolver, workers, with_labels=with_labels)
    if count != configuration.sections["calibration"].shared.samples:
        settings = settings | {"calibration.samples": str(count)}
    return settings, resolver


def quantize_file(
    model: str, images: str, output: Path, overrides: Sequence[str], *, force: bool
) -> str:
    """Write the quantised graph, and return what to tell the user."""
    here = Path.cwd()
    if not is_url(images):
        existing(typed_path(images), "IMAGES")
    paths.allow_own_classes()
    typed = project_settings(model, images, overrides)
    configuration = _configuration(typed, here)
    model_files = list(configuration.sections["model"].target.local_files())
    _free_output(output, model_files, force=force)
    precision = _precision(configuration)
    has_fp16 = "precisions" in typed and "fp16" in configuration.precisions
    measured = ["fp16", precision] if has_fp16 else [precision]
    with _in_temporary_folder():
        settings, resolver = _prepare(typed, configuration, here)
        count = len(Manifest.load(paths.BATCHES / "calibration").names)
        asked = configuration.sections["calibration"].shared.samples
        if "calibration.samples" in typed and count < asked:
            log.warning(
                "calibration.samples is %d, and only %d images are free for it.", asked, count
            )
        calibrate.run(resolver.calibrate())
        search_recipes.run(resolver.search_recipes())
        quantize_stage.run(replace(resolver.quantize(), precisions=[REFERENCE, *measured]))
        origin = "of the evaluation set" if has_evaluation_set(typed) else "that were held back"
        text = held_back_text(resolver.report(), resolver.evaluate(), *measured, origin=origin)
        graph = paths.graph(precision).read_bytes()
    # Again, since a file may have been saved there in the meantime.
    write_bytes(_free_output(output, model_files, force=force), graph)
    return "\n\n".join(
        [text, f"Wrote {output}, calibrated on {count:,} images.", next_step(settings)]
    )
