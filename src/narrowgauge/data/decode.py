"""Samples, through a recipe, to a folder of `.batch` files and their manifest."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import replacing_folder, require_free_space
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.parallel import ordered_map
from narrowgauge.common.progress import progress
from narrowgauge.data.batch_file import FLOAT, HEADER, BatchWriter
from narrowgauge.data.byte_files import ByteValues, ByteWriter, NotBytesError
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.outlines import stored_outline
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.sample_tensors import (
    InputTensor,
    SampleDecoder,
    UnreadableError,
    joint_hash,
    where,
)
from narrowgauge.data.selection import usable
from narrowgauge.data.stored_samples import ARRAYS_NAME, input_folder
from narrowgauge.data.targets import as_png, read_target, stored_name

log = logging.getLogger(__name__)
FILE_BYTES = 16 * 2**20
# Small samples travel to the workers in groups, since a hand-over costs more than decoding one.
TASK_BYTES = 2**20


class _Decoded(NamedTuple):
    tensors: dict[str, InputTensor]
    target: tuple[str, bytes] | None  # its stored name, and its file


@dataclass(frozen=True, slots=True)
class _Entry:
    """What the manifest keeps of a sample."""

    sample: Sample
    content_hash: str
    source_hash: str
    size: tuple[int, int] | None
    frame: tuple[int, int, int, int] | None
    target: str | None


def _decode(sample: Sample, decoder: SampleDecoder) -> _Decoded | UnreadableError:
    try:
        tensors = decoder.tensors(sample)
    except UnreadableError as error:
        return error
    if sample.target is None:
        return _Decoded(tensors, None)
    try:
        target = read_target(sample.target)
    except NarrowgaugeError as error:
        return UnreadableError(f"its target {sample.target}: {error}")
    return _Decoded(tensors, (stored_name(target), as_png(target)))


def _sample_bytes(inputs: ModelInputs) -> int:
    stored = [each for each in inputs.others.values() if each.fill == "dataset"]
    arrays = sum(each.filled((1, 1), (1, 1)).nbytes for each in stored)
    images = sum(FLOAT.itemsize * (math.prod(each.shape) + 1) for each in inputs.images.values())
    return max(1, images + arrays)


def _decode_all(
    samples: Sequence[Sample], decoder: SampleDecoder, workers: int | None
) -> Iterator[_Decoded | UnreadableError]:
    def decode_group(group: Sequence[Sample]) -> list[_Decoded | UnreadableError]:
        return [_decode(sample, decoder) for sample in group]

    step = max(1, TASK_BYTES // _sample_bytes(decoder.inputs))
    groups = (samples[start : start + step] for start in range(0, len(samples), step))
    return chain.from_iterable(ordered_map(decode_group, groups, workers))


class _Writer(ExitStack):
    """Writes each input's files, and the targets, into one folder."""

    def __init__(
        self, folder: Path, inputs: ModelInputs, per_file: int, most: int, as_bytes: bool
    ) -> None:
        super().__init__()
        self._folder = folder
        self._batches: dict[str, BatchWriter | ByteWriter] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._places: dict[str, Path] = {}
        self.entries: list[_Entry] = []
        for index, name in enumerate(inputs.images):
            self._places[name] = input_folder(index) if index else Path()
            (folder / self._places[name]).mkdir(exist_ok=True)
            if as_bytes and not index:
                self._batches[name] = self.enter_context(ByteWriter(folder, per_file))
            else:
                writer = BatchWriter(folder / self._places[name], per_file)
                self._batches[name] = self.enter_context(writer)
        for index, (name, spec) in enumerate(inputs.others.items(), max(1, len(inputs.images))):
            if spec.fill == "dataset":
                path = folder / input_folder(index) / ARRAYS_NAME
                path.parent.mkdir()
                shape = (most, *spec.shape_beside((1, 1)))
                self._arrays[name] = np.lib.format.open_memmap(path, "w+", spec.dtype, shape)

    def add(self, sample: Sample, decoded: _Decoded) -> None:
        tensors = decoded.tensors
        for name, writer in self._batches.items():
            writer.add(tensors[name].tensor, sample.label)
        for name, array in self._arrays.items():
            array[len(self.entries)] = tensors[name].tensor
        target_name = None
        if decoded.target:
            target_name, content = decoded.target
            (self._folder / target_name).parent.mkdir(exist_ok=True)
            (self._folder / target_name).write_bytes(content)
        first = next(iter(tensors.values()))
        content_hash = joint_hash(each.content_hash for each in tensors.values())
        source_hash = joint_hash(each.source_hash for each in tensors.values())
        self.entries.append(
            _Entry(sample, content_hash, source_hash, first.size, first.frame, target_name)
        )

    def files(self) -> dict[str, list[str]]:
        """The files of each image input, once they are closed."""
        return {
            name: [(self._places[name] / file).as_posix() for file in writer.names]
            for name, writer in self._batches.items()
        }


def _for_all(values: list[Any]) -> list[Any] | None:
    """The values, if every sample has one."""
    return None if any(value is None for value in values) else values


def _outlines(entries: Sequence[_Entry]) -> list[list[dict[str, Any]]] | None:
    outlines = [
        [stored_outline(each, *entry.size) for each in entry.sample.outlines or ()]
        for entry in entries
        if entry.size
    ]
    has_shapes = any(each.keys() - {"area"} for image in outlines for each in image)
    return outlines if has_shapes else None


def _manifest(
    entries: Sequence[_Entry], files: dict[str, list[str]], decoder: SampleDecoder
) -> Manifest:
    inputs = decoder.inputs
    samples = [entry.sample for entry in entries]
    boxes = [[list(box) for box in each.boxes] for each in samples if each.boxes is not None]
    targets = _for_all([entry.target for entry in entries])
    frames = _for_all([entry.frame and list(entry.frame) for entry in entries])
    varies = bool(inputs.image and inputs.image.size_range)
    needs_places = boxes or targets or varies or inputs.takes_original_size
    main, *further = list(files) or [""]
    return Manifest(
        files=files.get(main, []),
        further_images={name: files[name] for name in further},
        other_inputs={name: asdict(each) for name, each in inputs.others.items()},
        layout=inputs.image.layout if inputs.image else "chw",
        recipe=asdict(decoder.recipe) if any(entry.frame for entry in entries) else None,
        names=[sample.name for sample in samples],
        hashes=[entry.content_hash for entry in entries],
        sources=[entry.source_hash for entry in entries],
        labels=_for_all([sample.label for sample in samples]),
        texts=_for_all([sample.text for sample in samples]),
        boxes=boxes or None,
        outlines=_outlines(entries),
        targets=targets,
        frames=frames if needs_places else None,
        sizes=_for_all([e.size and list(e.size) for e in entries]) if needs_places else None,
        has_own_sizes=decoder.keeps_sizes,
    )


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
) -> Manifest:
    """Write `folder` whole, or not at all. Its bytes do not depend on the number of workers.

    Where the model's size may vary and the recipe does not resize, images are cropped to the usual
    size, unless they are to have their `own_sizes`. Samples that lack a target which others have
    are left out. `as_bytes` stores the first image of each sample in a quarter of the space,
    if all are 8-bit pixels.
    """
    varies = bool(inputs.image and inputs.image.size_range) and recipe.resize == "none"
    decoder = SampleDecoder(recipe, inputs, keeps_sizes=own_sizes and varies)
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
        writer = _Writer(unfinished, inputs, per_file, len(samples), decoder.as_bytes)
        with writer, progress(f"decoding {folder.name}", len(samples)) as advance:
            for sample, result in zip(samples, _decode_all(samples, decoder, workers), strict=True):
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
            _manifest(writer.entries, writer.files(), decoder),
            classes=list(sample_set.classes),
            classes_guessed=sample_set.classes_guessed,
            category_ids=list(sample_set.category_ids),
            skipped=skipped,
            without_target=[s.name for s in listed if has_targets and not s.target],
            byte_values=table.values.tolist() if table else None,
            folder=folder,
        )
        manifest.save(unfinished)
    return manifest
