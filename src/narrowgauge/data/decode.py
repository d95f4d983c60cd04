"""Samples, through a recipe, to a folder of `.batch` files or of bytes, and their manifest."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import replacing_folder, require_free_space
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.progress import progress
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.frames import stretch_of
from narrowgauge.data.frames_in_order import map_frames
from narrowgauge.data.labels.target_rules import TargetRules
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.sample_tensors import SampleDecoder, UnreadableError, where
from narrowgauge.data.selection import usable
from narrowgauge.data.stored.batch_file import FLOAT, HEADER
from narrowgauge.data.stored.byte_files import ByteValues, NotBytesError
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.split_writer import Decoded, SplitWriter
from narrowgauge.runner.parallel import ordered_map

log = logging.getLogger(__name__)
FILE_BYTES = 16 * 2**20
# Small samples travel to the workers in groups, since a hand-over costs more than decoding one.
TASK_BYTES = 2**20


def _require_upright(size: tuple[int, int] | None, labelled: tuple[float, float] | None) -> None:
    """Labelling tools disagree on EXIF's orientation, and turned labels would only score badly."""
    if size and labelled and size[0] != size[1] and labelled == size[::-1]:
        raise UnreadableError(
            f"it is {size[0]}x{size[1]}, and its labels are for {size[1]}x{size[0]}, so one is "
            "turned; if its EXIF orientation does that, change preprocess.exif_orientation"
        )


def _decode(sample: Sample, decoder: SampleDecoder) -> Decoded | UnreadableError:
    try:
        tensors = decoder.tensors(sample)
        size = next(iter(tensors.values())).size
        _require_upright(size, sample.labelled_size)
        if sample.target is None:
            return Decoded(tensors, None)
        try:
            upright = decoder.recipe.exif_orientation
            target = decoder.rules.reading.stored(sample.target, size, upright=upright)
        except NarrowgaugeError as error:
            return UnreadableError(f"its target {sample.target}: {error}")
        _require_upright(size, target.size)
    except UnreadableError as error:
        return error
    return Decoded(tensors, target)


def _sample_bytes(inputs: ModelInputs) -> int:
    stored = [each for each in inputs.others.values() if each.fill == "dataset"]
    arrays = sum(each.filled((1, 1), (1, 1)).nbytes for each in stored)
    images = sum(FLOAT.itemsize * (math.prod(each.shape) + 1) for each in inputs.images.values())
    return max(1, images + arrays)


def _decode_all(
    samples: Sequence[Sample], decoder: SampleDecoder, workers: int | None, scratch: Path
) -> Iterator[Decoded | UnreadableError]:
    def decode_group(group: Sequence[Sample]) -> list[Decoded | UnreadableError]:
        return [_decode(sample, decoder) for sample in group]

    stills = [each for each in samples if not stretch_of(each)]
    step = max(1, TASK_BYTES // _sample_bytes(decoder.inputs))
    groups = (stills[start : start + step] for start in range(0, len(stills), step))
    of_stills = chain.from_iterable(ordered_map(decode_group, groups, workers))
    frames = list(filter(stretch_of, samples))
    of_frames = map_frames(partial(_decode, decoder=decoder), frames, scratch, workers)
    return (next(of_frames if stretch_of(each) else of_stills) for each in samples)


def _report_unreadable(failures: list[str], total: int, skip: bool) -> None:
    listing = f"{len(failures)} of {total} samples cannot be read:\n  " + "\n  ".join(failures)
    if len(failures) == total:
        raise NarrowgaugeError(f"{listing}\nCheck the paths; a list's are relative to the list.")
    if not skip:
        raise NarrowgaugeError(
            f"{listing}\nMend or remove them, or set dataset.skip_unreadable=true."
        )
    log.warning("%s\nThey are skipped.", listing)


def decode(
    sample_set: SampleSet,
    recipe: Recipe,
    inputs: ModelInputs,
    folder: Path,
    *,
    per_file: int | None = None,
    workers: int | None = None,
    skip_unreadable: bool = False,
    own_sizes: bool = False,
    as_bytes: bool = False,
    rules: TargetRules | None = None,
) -> Manifest:
    """Write `folder` whole, or not at all. Its bytes do not depend on the number of workers.

    Where the model's size may vary and the recipe does not resize, images are cropped to the usual
    size, unless they are to have their `own_sizes`. Samples that lack a target which others have
    are left out. `as_bytes` stores the first image of each sample in a quarter of the space,
    if all are 8-bit pixels.
    """
    varies = bool(inputs.image and inputs.image.size_range) and recipe.resize == "none"
    decoder = SampleDecoder(recipe, inputs, own_sizes and varies, rules=rules or TargetRules())
    write = partial(_write, sample_set, folder, per_file, workers, skip_unreadable)
    if as_bytes and ByteValues.of(recipe, inputs.image):
        # Only decoding tells, and nearly always at the first sample.
        with suppress(NotBytesError):
            return write(replace(decoder, as_bytes=True))
    return write(decoder)


def _write(
    sample_set: SampleSet,
    folder: Path,
    per_file: int | None,
    workers: int | None,
    skip_unreadable: bool,
    decoder: SampleDecoder,
) -> Manifest:
    inputs = decoder.inputs
    listed = list(sample_set.samples)
    samples = usable(listed)
    if not samples:
        raise NarrowgaugeError(f"There are no samples to decode into {folder}. Check the dataset.")
    sample_bytes = _sample_bytes(inputs)
    per_file = 1 if decoder.keeps_sizes else per_file or max(1, FILE_BYTES // sample_bytes)
    needed = len(samples) * sample_bytes + math.ceil(len(samples) / per_file) * HEADER.size
    table = ByteValues.of(decoder.recipe, inputs.image) if decoder.as_bytes else None
    if table and inputs.image:
        needed -= len(samples) * (FLOAT.itemsize - 1) * math.prod(inputs.image.shape)
    require_free_space(folder, needed, f"Decoding {len(samples):,} samples")

    skipped: list[str] = []
    failures: list[str] = []
    with replacing_folder(folder) as unfinished:
        writer = SplitWriter(unfinished, decoder, per_file, len(samples))
        with writer, progress(f"decoding {folder.name}", len(samples)) as advance:
            results = _decode_all(samples, decoder, workers, unfinished)
            for sample, result in zip(samples, results, strict=True):
                if isinstance(result, UnreadableError):
                    skipped.append(sample.name)
                    failures.append(f"{where(sample)}: {result}")
                elif skip_unreadable or not failures:
                    writer.add(sample, result)
                advance(1)
        if failures:
            _report_unreadable(failures, len(samples), skip_unreadable)
        has_targets = samples[0].target is not None
        manifest = replace(
            writer.manifest(),
            classes=list(sample_set.classes or decoder.rules.reading.classes),
            classes_guessed=sample_set.classes_guessed,
            category_ids=list(sample_set.category_ids),
            skipped=skipped,
            without_target=[s.name for s in listed if has_targets and not s.target],
            byte_values=table.values.tolist() if table else None,
            folder=folder,
        )
        for name, labels in decoder.rules.heads.items():
            upright = decoder.recipe.exif_orientation
            manifest.heads[name] = labels.stored(manifest, unfinished, upright=upright)
        manifest.save(unfinished)
    return manifest
