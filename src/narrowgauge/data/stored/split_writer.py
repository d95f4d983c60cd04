"""Writing decoded samples into the folder of a split, and describing them in its manifest."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from narrowgauge.data.dataset import Sample
from narrowgauge.data.frames import stretch_of
from narrowgauge.data.labels.outlines import stored_outline
from narrowgauge.data.labels.target_rules import StoredTarget
from narrowgauge.data.labels.target_survey import surveyed
from narrowgauge.data.sample_tensors import InputTensor, SampleDecoder, joint_hash
from narrowgauge.data.stored.batch_file import BatchWriter
from narrowgauge.data.stored.byte_files import ByteWriter
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import ARRAYS_NAME, input_folder


class Decoded(NamedTuple):
    tensors: dict[str, InputTensor]
    target: StoredTarget | None


def _for_all(values: list[Any]) -> list[Any] | None:
    """The values, if every sample has one."""
    return None if any(value is None for value in values) else values


class SplitWriter(ExitStack):
    """Writes each input's files, and the targets, into one folder."""

    def __init__(self, folder: Path, decoder: SampleDecoder, per_file: int, most: int) -> None:
        super().__init__()
        self._folder = folder
        self._decoder = decoder
        self._writers: dict[str, BatchWriter | ByteWriter] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self._samples: list[Sample] = []
        self._found: dict[str, list[Any]] = defaultdict(list)  # what decoding told of each sample
        inputs = decoder.inputs
        for index, name in enumerate(inputs.images):
            place = folder / input_folder(index)
            place.mkdir(exist_ok=True)
            kind = ByteWriter if decoder.as_bytes and not index else BatchWriter
            self._writers[name] = kind(place, per_file)
            self.callback(self._writers[name].close)
        for index, (name, spec) in enumerate(inputs.others.items(), max(1, len(inputs.images))):
            if spec.fill == "dataset":
                path = folder / input_folder(index) / ARRAYS_NAME
                path.parent.mkdir()
                shape = (most, *spec.shape_beside((1, 1)))
                self._arrays[name] = np.lib.format.open_memmap(path, "w+", spec.dtype, shape)

    def add(self, sample: Sample, decoded: Decoded) -> None:
        tensors = decoded.tensors
        for name, writer in self._writers.items():
            writer.add(tensors[name].tensor, sample.label)
        for name, array in self._arrays.items():
            array[len(self._samples)] = tensors[name].tensor
        if decoded.target:
            decoded.target.write(self._folder)
        self._samples.append(sample)
        first = next(iter(tensors.values()))
        found = self._found
        found["hashes"].append(joint_hash(each.content_hash for each in tensors.values()))
        found["sources"].append(joint_hash(each.source_hash for each in tensors.values()))
        found["sizes"].append(first.size and list(first.size))
        found["frames"].append(first.frame and list(first.frame))
        found["targets"].append(decoded.target and decoded.target.name)
        found["looks"].append(decoded.target and decoded.target.look)
        if first.size:
            outlines = [stored_outline(each, *first.size) for each in sample.outlines or ()]
            found["outlines"].append(outlines)

    def manifest(self) -> Manifest:
        """That of the samples which were added, once the files are closed."""
        inputs, samples, found = self._decoder.inputs, self._samples, self._found
        files = {
            name: [(input_folder(index) / file).as_posix() for file in writer.names]
            for index, (name, writer) in enumerate(self._writers.items())
        }
        boxes = [[list(box) for box in each.boxes] for each in samples if each.boxes is not None]
        has_outlines = any(each.keys() - {"area"} for image in found["outlines"] for each in image)
        targets, looks = _for_all(found["targets"]), _for_all(found["looks"])
        varies = bool(inputs.image and inputs.image.size_range)
        has_targets = targets or self._decoder.rules.heads
        needs_places = boxes or has_targets or varies or inputs.takes_original_size
        main, *further = list(files) or [""]
        return Manifest(
            files=files.get(main, []),
            further_images={name: files[name] for name in further},
            other_inputs={name: asdict(each) for name, each in inputs.others.items()},
            layout=inputs.image.layout if inputs.image else "chw",
            recipe=asdict(self._decoder.recipe) if any(found["frames"]) else None,
            names=[sample.name for sample in samples],
            hashes=found["hashes"],
            sources=found["sources"],
            stretches=list(map(stretch_of, samples)) if any(map(stretch_of, samples)) else [],
            labels=_for_all([sample.label for sample in samples]),
            texts=_for_all([sample.text for sample in samples]),
            boxes=boxes or None,
            outlines=found["outlines"] if has_outlines else None,
            targets=targets,
            target_form=asdict(surveyed(looks)) if looks else None,
            frames=_for_all(found["frames"]) if needs_places else None,
            sizes=_for_all(found["sizes"]) if needs_places else None,
            has_own_sizes=self._decoder.keeps_sizes,
        )
