"""Writing decoded samples into the folder of a split, and describing them in its manifest."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from narrowgauge.common.model_input import ModelInputs
from narrowgauge.data.dataset import Sample
from narrowgauge.data.labels.outlines import stored_outline
from narrowgauge.data.labels.target_survey import Look, surveyed
from narrowgauge.data.sample_tensors import (
    InputTensor,
    SampleDecoder,
    joint_hash,
)
from narrowgauge.data.stored.batch_file import BatchWriter
from narrowgauge.data.stored.byte_files import ByteWriter
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import ARRAYS_NAME, input_folder


class Decoded(NamedTuple):
    tensors: dict[str, InputTensor]
    target: tuple[str, bytes] | None  # its stored name, and its file
    look: Look | None = None  # of the target


@dataclass(frozen=True, slots=True)
class _Entry:
    """What the manifest keeps of a sample."""

    sample: Sample
    content_hash: str
    source_hash: str
    size: tuple[int, int] | None
    frame: tuple[int, int, int, int] | None
    target: str | None
    look: Look | None


class SplitWriter(ExitStack):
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

    def add(self, sample: Sample, decoded: Decoded) -> None:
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
            _Entry(
                sample,
                content_hash,
                source_hash,
                first.size,
                first.frame,
                target_name,
                decoded.look,
            )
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


def manifest_of(
    entries: Sequence[_Entry], files: dict[str, list[str]], decoder: SampleDecoder
) -> Manifest:
    inputs = decoder.inputs
    samples = [entry.sample for entry in entries]
    boxes = [[list(box) for box in each.boxes] for each in samples if each.boxes is not None]
    targets = _for_all([entry.target for entry in entries])
    looks = _for_all([entry.look for entry in entries])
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
        target_form=asdict(surveyed(looks)) if looks else None,
        frames=frames if needs_places else None,
        sizes=_for_all([e.size and list(e.size) for e in entries]) if needs_places else None,
        has_own_sizes=decoder.keeps_sizes,
    )
