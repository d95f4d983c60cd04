"""The samples that a program hands to the Python API, as one array for each input."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, TensorSpec, lead_input, sample_count
from narrowgauge.common.model_input import shape_text

Samples = ArrayLike | Mapping[str, ArrayLike] | Iterable[ArrayLike | Mapping[str, ArrayLike]]


def _array(given: object) -> np.ndarray:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise NarrowgaugeError(
            f"The samples hold a {type(given).__name__} that is not one array ({error}). Give "
            "arrays on the CPU, without their labels."
        ) from error
    if array.dtype.kind not in "biuf":
        raise NarrowgaugeError(
            f"The samples hold a {type(given).__name__}, and no numbers. Give arrays, prepared as "
            "the model expects; `narrowgauge quantize` takes files of images."
        )
    return array


def _by_input(given: object, specs: Sequence[TensorSpec], model_name: str) -> Feed:
    names = [spec.name for spec in specs]
    named = dict(given) if isinstance(given, Mapping) else {names[0]: given}
    if named.keys() != set(names):
        listed = ", ".join(map(str, named))
        has = f"arrays for {listed}" if isinstance(given, Mapping) else "one array"
        raise NarrowgaugeError(
            f"{model_name} has the inputs {', '.join(names)}, and the samples are {has}. Give a "
            "dict with an array for each input, by its name."
        )
    return {name: _array(named[name]) for name in names}


def _joined(items: Iterable[object], specs: Sequence[TensorSpec], model_name: str) -> Feed:
    """Read batches or single samples, once."""
    lead = lead_input(specs)
    batches = []
    for item in items:
        arrays = _by_input(item, specs, model_name)
        is_batch = arrays[lead.name].ndim >= len(lead.shape)
        # A copy, since a reader may fill one buffer again and again.
        batch = {name: np.array(each if is_batch else each[None]) for name, each in arrays.items()}
        _require_all_to_fit(batch, specs, model_name)
        batches.append(batch)
    if not batches:
        raise NarrowgaugeError(
            "There are no samples. Give at least one; a generator is empty once it has been read."
        )
    for spec in specs:
        if len(shapes := {shape_text(batch[spec.name].shape[1:]) for batch in batches}) > 1:
            raise NarrowgaugeError(
                f"The samples for {spec.name!r} differ in size: {', '.join(sorted(shapes))}. "
                "Bring them to one size."
            )
    return {spec.name: np.concatenate([batch[spec.name] for batch in batches]) for spec in specs}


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


def arrays_for(samples: Samples, specs: Sequence[TensorSpec], model_name: str) -> Feed:
    """The samples by input, if they are what the model takes."""
    is_whole = isinstance(samples, Mapping | str | os.PathLike) or hasattr(samples, "__array__")
    if isinstance(samples, Iterable) and not is_whole:
        return _joined(samples, specs, model_name)
    arrays = _by_input(samples, specs, model_name)
    _require_all_to_fit(arrays, specs, model_name)
    return arrays


def mixed_rows(arrays: Feed) -> list[int]:
    """The rows in an order that looks random, and that only their content decides.

    So any stretch of it is a fair draw, however the samples were sorted. Repeats come last.
    """
    seen = Counter[bytes]()
    places = []
    for row in range(sample_count(arrays)):
        digest = hashlib.sha256(b"".join(each[row].tobytes() for each in arrays.values())).digest()
        places.append((seen[digest], digest))
        seen[digest] += 1
    return sorted(range(len(places)), key=places.__getitem__)
