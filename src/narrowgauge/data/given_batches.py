"""The forms in which a program hands samples to the Python API, read as batches with labels."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed

# An array, a dict of arrays, or any iterable of those or of tuples such as (images, labels).
Samples = Any
_IMAGE_KEYS = ("image", "images", "img", "pixel_values", "input")
_LABEL_KEYS = ("label", "labels", "target")


class GivenBatch(NamedTuple):
    arrays: Feed  # of a batch, or of one sample
    labels: object  # whatever came with them, if anything


def on_cpu(given: Any) -> Any:
    """A PyTorch tensor as one that NumPy can read. Anything else is left as it is."""
    if not hasattr(given, "detach"):
        return given
    tensor = given.detach().cpu()
    return tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor


def _array(given: object) -> np.ndarray:
    try:
        array = np.asarray(on_cpu(given))
    except (ValueError, TypeError, RuntimeError) as error:
        raise NarrowgaugeError(
            f"The samples hold a {type(given).__name__} that is not one array ({error}). Give "
            "arrays or tensors of one size."
        ) from error
    if array.dtype.kind not in "biuf":
        raise NarrowgaugeError(
            f"The samples hold a {type(given).__name__}, and no numbers. Give arrays, prepared as "
            "the model expects; `narrowgauge quantize` takes files of images."
        )
    return array


def is_whole(samples: Samples) -> bool:
    """Whether the samples are one batch, and not a series of batches or samples."""
    is_one = isinstance(samples, Mapping | str | os.PathLike) or hasattr(samples, "__array__")
    return is_one or not (isinstance(samples, Iterable) or hasattr(samples, "__getitem__"))


def items_of(samples: Samples) -> Iterator[object]:
    if is_whole(samples):
        return iter([samples])
    if isinstance(samples, Iterable):
        return iter(samples)
    # PyTorch's datasets need not raise IndexError at their end.
    return (samples[row] for row in range(len(samples)))


def _has_parts(item: object, inputs: int, rank: int) -> bool:
    """Whether it is the inputs and then the labels, and not a list of numbers or of samples."""
    if not isinstance(item, list | tuple) or not item:
        return False
    if not hasattr(item[0], "shape"):
        return isinstance(item[0], Mapping)
    shapes = {tuple(getattr(each, "shape", ())) for each in item}
    are_samples = inputs == 1 and len(shapes) == 1 and len(item[0].shape) < rank
    # A pair of like pictures is an input and its reference.
    return not are_samples or (isinstance(item, tuple) and len(item) == 2)


def given_batch(item: Any, names: Sequence[str], rank: int, model_name: str) -> GivenBatch:
    """One item's arrays for the inputs with these names. `rank` is that of a batch of the first."""
    parts = list(item) if _has_parts(item, len(names), rank) else [item]
    if not isinstance(parts[0], Mapping):
        named, rest = dict(zip(names, parts, strict=False)), parts[len(names) :]
        has = "one array" if len(parts) == 1 else f"{len(parts)} arrays"
    else:
        named, rest = dict(parts[0]), parts[1:]
        has = f"arrays for {', '.join(map(str, named))}"
        rest += [named[key] for key in _LABEL_KEYS if key in named and key not in names]
        images = [named[key] for key in _IMAGE_KEYS if key in named]
        if len(names) == len(images) == 1:
            named.setdefault(names[0], images[0])
    if not named.keys() >= set(names):
        raise NarrowgaugeError(
            f"{model_name} has the inputs {', '.join(names)}, and the samples are {has}. Give a "
            "dict with an array for each input, by its name."
        )
    return GivenBatch({name: _array(named[name]) for name in names}, rest[0] if rest else None)
