"""The samples that a program hands to the Python API, read once and checked against the model."""

import hashlib
import math
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, Feeds, Rows, TensorSpec, lead_input, sample_count
from narrowgauge.common.model_input import shape_text
from narrowgauge.data.given_batches import Samples, given_batch, is_whole, items_of, on_cpu

_IMAGES_RANK = 4
_NONE = "There are no samples. Give at least one; a generator is empty once it has been read."


class _RowFile:
    """One input's samples in a temporary file, so that memory does not grow with their number."""

    def __init__(self, name: str, first: np.ndarray) -> None:
        self._name = name
        self._shape = first.shape[1:]
        self._dtype = first.dtype
        self._count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._file.close)

    def add(self, batch: np.ndarray) -> None:
        if batch.shape[1:] != self._shape:
            raise NarrowgaugeError(
                f"The samples for {self._name!r} differ in size: {shape_text(self._shape)}, "
                f"{shape_text(batch.shape[1:])}. Bring them to one size."
            )
        if not np.can_cast(batch.dtype, self._dtype, "safe"):
            raise NarrowgaugeError(
                f"The samples for {self._name!r} differ in type: {self._dtype}, {batch.dtype}. "
                "Bring them to one type."
            )
        try:
            self._file.write(np.ascontiguousarray(batch, self._dtype).data)
            self._file.flush()
        except OSError as error:
            raise NarrowgaugeError(
                f"The samples cannot be kept in {tempfile.gettempdir()}: {error.strerror}. Give "
                "fewer, or name another folder in the variable TMPDIR."
            ) from error
        self._count += len(batch)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int, /) -> np.ndarray:
        size = math.prod(self._shape) * self._dtype.itemsize
        content = os.pread(self._file.fileno(), size, row * size)
        return np.frombuffer(content, self._dtype).reshape(self._shape)


def _require_fit(array: np.ndarray, spec: TensorSpec, is_lead: bool, model_name: str) -> None:
    # An input with no batch axis has all of its own axes after the samples'.
    is_batched = array.ndim == len(spec.shape) or (
        len(spec.shape) > 2 and (is_lead or spec.shape[0] in (1, None))
    )
    takes = [None, *spec.shape[is_batched:]]
    sizes = zip(takes, array.shape, strict=False)
    fits = array.ndim == len(takes) and all(size in (None, has) for size, has in sizes)
    if not fits or not array.size:
        raise NarrowgaugeError(
            f"The samples are {shape_text(array.shape) or 'one number'}, and {model_name} takes "
            f"{shape_text(takes)} for {spec.name!r}. Give an array of at least one sample, "
            "prepared as the model expects."
        )
    if (array.dtype.kind == "f") != (spec.dtype.kind == "f"):
        raise NarrowgaugeError(
            f"The samples are {array.dtype}, and {model_name} takes {spec.dtype} for "
            f"{spec.name!r}. Scale and convert them as the model expects."
        )
    if spec.dtype.kind in "iu":
        limits = np.iinfo(spec.dtype)
        if array.min() < limits.min or array.max() > limits.max:
            raise NarrowgaugeError(
                f"The samples run from {array.min()} to {array.max()}, and {model_name} takes "
                f"{spec.dtype} for {spec.name!r}. Scale them as the model expects."
            )


def _require_all_to_fit(arrays: Feed, specs: Sequence[TensorSpec], model_name: str) -> None:
    for spec in specs:
        _require_fit(arrays[spec.name], spec, spec is lead_input(specs), model_name)
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{len(array)} of {name}" for name, array in arrays.items())
        raise NarrowgaugeError(f"The samples are {counts}. Give as many for each input.")


def _class_indices(given: object, count: int) -> list[int] | None:
    """What came with some samples, if it is one whole number for each."""
    if not (isinstance(given, int) or hasattr(given, "shape")):
        return None
    labels = np.asarray(on_cpu(given)).ravel()
    return labels.tolist() if len(labels) == count and labels.dtype.kind in "iu" else None


class GivenSamples:
    def __init__(self, samples: Samples) -> None:
        self._is_whole = is_whole(samples)
        self._items = items_of(samples)
        self.labels: list[int] | None = None  # once read, if each sample came with its class
        self.has_other_labels = False

    def example(self, names: Sequence[str], model_name: str) -> Feed:
        """The first batch, for a model that does not say what shapes it takes."""
        for first in self._items:
            self._items = chain([first], self._items)
            arrays = given_batch(first, names, _IMAGES_RANK, model_name).arrays
            ranks = [array.ndim for array in arrays.values()]
            is_image = not self._is_whole and max(ranks) == _IMAGES_RANK - 1
            return {name: each[None] if is_image else each for name, each in arrays.items()}
        raise NarrowgaugeError(_NONE)

    def _batches(self, specs: Sequence[TensorSpec], model_name: str) -> Iterator[Feed]:
        lead = lead_input(specs)
        names = [spec.name for spec in specs]
        found: list[int] = []
        count = 0
        for item in self._items:
            arrays, labels = given_batch(item, names, len(specs[0].shape), model_name)
            if not self._is_whole and arrays[lead.name].ndim < len(lead.shape):
                arrays = {name: each[None] for name, each in arrays.items()}
            _require_all_to_fit(arrays, specs, model_name)
            count += sample_count(arrays)
            indices = _class_indices(labels, sample_count(arrays))
            found += indices or ()
            self.has_other_labels |= labels is not None and indices is None
            yield arrays
        if not count:
            raise NarrowgaugeError(_NONE)
        self.labels = found if len(found) == count else None

    def read(self, specs: Sequence[TensorSpec], model_name: str) -> Feeds:
        """The samples by input, if they are what the model takes."""
        if self._is_whole:
            (arrays,) = self._batches(specs, model_name)
            return Feeds(arrays)
        files: dict[str, _RowFile] = {}
        for arrays in self._batches(specs, model_name):
            files = files or {name: _RowFile(name, each) for name, each in arrays.items()}
            for name, array in arrays.items():
                files[name].add(array)
        return Feeds(files)


def mixed_rows(samples: Feeds) -> list[int]:
    """The rows in an order that looks random, and that only their content decides.

    So any stretch of it is a fair draw, however the samples were sorted. Repeats come last.
    """
    seen = Counter[bytes]()
    places = []
    for row in range(len(samples)):
        content = b"".join(each[row].tobytes() for each in samples.inputs.values())
        digest = hashlib.sha256(content).digest()
        places.append((seen[digest], digest))
        seen[digest] += 1
    return sorted(range(len(places)), key=places.__getitem__)


@dataclass(frozen=True)
class _Reordered:
    tensors: Rows
    order: Sequence[int]

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, row: int, /) -> np.ndarray:
        return self.tensors[self.order[row]]


def reordered(samples: Feeds, rows: Sequence[int]) -> Feeds:
    return Feeds({name: _Reordered(each, rows) for name, each in samples.inputs.items()})


def for_another_model(samples: Feeds, specs: Sequence[TensorSpec], model_name: str) -> Feeds:
    """The same samples. A lone input may have another name in another export."""
    names = [spec.name for spec in specs]
    if len(samples.inputs) == len(names) == 1:
        samples = Feeds(dict(zip(names, samples.inputs.values(), strict=True)))
    for batch in samples.batches(range(len(samples)), 1):
        arrays = given_batch(batch, names, len(specs[0].shape), model_name).arrays
        _require_all_to_fit(arrays, specs, model_name)
    return Feeds({name: samples.inputs[name] for name in names})
