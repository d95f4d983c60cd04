"""One sample as the arrays that a model's inputs take."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest
from narrowgauge.common.model_input import (
    PAIR,
    ModelInput,
    ModelInputs,
    OtherInput,
    Shape,
    in_layout,
    shape_text,
)
from narrowgauge.data.dataset import Sample, Source
from narrowgauge.data.files.columns import path_columns
from narrowgauge.data.files.images import load_image
from narrowgauge.data.labels.target_rules import TargetRules
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.batch_file import FLOAT


class UnreadableError(Exception):
    """One sample's fault, which the set's other samples need not share."""


@dataclass(frozen=True)
class InputTensor:
    tensor: np.ndarray
    content_hash: str
    source_hash: str
    # For an image: its own width and height, and where the whole of it lies in the tensor.
    size: tuple[int, int] | None = None
    frame: tuple[int, int, int, int] | None = None


def where(sample: Sample) -> str:
    return f"{sample.place}: {sample.name}" if sample.place else sample.name


def _hash(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32]


def joint_hash(hashes: Iterable[str]) -> str:
    """One hash for all of a sample's inputs. That of a single input is its own."""
    first, *rest = hashes
    return hashlib.sha256("".join([first, *rest]).encode()).hexdigest()[:32] if rest else first


def _as_image(pixels: np.ndarray) -> Image.Image:
    pixels = np.atleast_3d(pixels)
    if pixels.ndim > 3 or pixels.shape[2] not in (1, 3, 4):
        raise NarrowgaugeError(f"it has {pixels.shape[-1]} channels, and an image has 1, 3 or 4")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])


def _require_shape(sample: Sample, shape: Shape, wanted: Shape, remedy: str) -> None:
    if shape != wanted:
        raise NarrowgaugeError(
            f"{where(sample)} gives a tensor of {shape_text(shape) or 'one value'}, and the model "
            f"takes {shape_text(wanted) or 'one value'}. {remedy}"
        )


def _too_many_images(sample: Sample, names: list[str]) -> NarrowgaugeError:
    remedy = "Call its column `image`" if len(names) == 1 else f"Call theirs {', '.join(names)}"
    return NarrowgaugeError(
        f"{where(sample)} has the images {', '.join(sample.inputs or ())}, and the model takes "
        f"{len(names)}. {remedy}. Masks and reference pictures go in dataset.evaluation_targets."
    )


def _ready_made(array: np.ndarray, target: ModelInput) -> InputTensor:
    tensor = np.asarray(array, FLOAT)
    if not np.isfinite(tensor).all():
        raise UnreadableError("it holds NaN or infinity")
    if target.dtype == "uint8" and not np.array_equal(tensor, np.clip(np.rint(tensor), 0, 255)):
        raise UnreadableError("the model takes uint8, and these values are not bytes")
    content = _hash(tensor)
    return InputTensor(tensor, content, content)


def _at_size(pixels: np.ndarray, target: ModelInput) -> tuple[np.ndarray, int, int]:
    """The middle of an image at the target's size, and the image's left and top in it.

    A smaller image is mirrored to fill that size, since a plain border would be no usual input.
    """
    top = max(0, pixels.shape[0] - target.height) // 2
    left = max(0, pixels.shape[1] - target.width) // 2
    part = pixels[top : top + target.height, left : left + target.width]
    missing = [(0, target.height - part.shape[0]), (0, target.width - part.shape[1]), (0, 0)]
    return np.pad(part, missing, "symmetric"), -left, -top


@dataclass(frozen=True)
class SampleDecoder:
    recipe: Recipe
    inputs: ModelInputs
    keeps_sizes: bool  # whether an image that the recipe does not resize may stay at its own size
    as_bytes: bool = False  # whether the first image stays uint8, if its pixels are
    rules: TargetRules = field(default_factory=TargetRules)

    def tensors(self, sample: Sample) -> dict[str, InputTensor]:
        """What is stored for each input: the images first, and then the dataset's other arrays."""
        found: dict[str, InputTensor] = {}
        if self.inputs.takes_a_pair and isinstance(sample.source, Path):
            return {name: self._pair(sample, each) for name, each in self.inputs.images.items()}
        for name, source in self._sources(sample).items():
            if name in self.inputs.images:
                found[name] = self._image(sample, source, self.inputs.images[name], not found)
            else:
                found[name] = self._array(sample, source, name, self.inputs.others[name])
        return found

    def _pair(self, sample: Sample, target: ModelInput) -> InputTensor:
        """Two images as one input, the first one's colours first."""
        sources = list((sample.inputs or {}).values())
        if len(sources) != 2:
            raise NarrowgaugeError(
                f"{where(sample)} is not a pair of images, and the model takes six channels. Give "
                "a list with two columns of images, under a header such as `image1,image2`."
            )
        half = replace(target, channels=3)
        first, second = (self._image(sample, each, half, is_first=True) for each in sources)
        if first.size != second.size:
            raise UnreadableError("its two images differ in size")
        return replace(
            first,
            tensor=np.concatenate([first.tensor, second.tensor], target.layout.index("c")),
            content_hash=joint_hash([first.content_hash, second.content_hash]),
            source_hash=joint_hash([first.source_hash, second.source_hash]),
        )

    def _sources(self, sample: Sample) -> dict[str, Source]:
        """The source of each stored input: that of its name, or else the next that is left."""
        others = [name for name, each in self.inputs.others.items() if each.fill == "dataset"]
        names = [*self.inputs.images, *others]
        given = dict(sample.inputs or {})
        if len(names) == 1 and names[0] not in given:
            if len(given) > 1 and not isinstance(sample.source, Path):
                raise NarrowgaugeError(
                    f"{where(sample)} has the arrays {', '.join(given)}, and the model takes one. "
                    "Save that array alone; labels have a file of their own."
                )
            if len(given) > 1 and len(path_columns(given)) != 1:
                raise _too_many_images(sample, names)
            return {names[0]: sample.source}
        by_name = {name.casefold(): name for name in given}
        sources = {
            name: given.pop(key)
            for name in names
            if (key := name if name in given else by_name.get(name.casefold(), "")) in given
        }
        files = [each for each in given.values() if isinstance(each, Path)]
        spare = iter(files if sample.inputs else [sample.source])
        if 0 < len(self.inputs.images.keys() - sources.keys()) < len(files):
            raise _too_many_images(sample, list(self.inputs.images))
        for name in names:
            source = sources.get(name) or (next(spare, None) if name not in others else None)
            if source is None:
                raise NarrowgaugeError(
                    f"{where(sample)} has nothing for the model's input {name!r}. Give a list a "
                    "header with a column of that name, or a .npz file an array of that name, or "
                    "give the input a value in model.inputs."
                )
            sources[name] = source
        return {name: sources[name] for name in names}

    def _array(self, sample: Sample, source: Source, name: str, spec: OtherInput) -> InputTensor:
        if isinstance(source, Path):
            raise NarrowgaugeError(
                f"{where(sample)} is an image, and the model's input {name!r} is {spec.dtype} of "
                f"{shape_text(spec.shape)}. Export the model with a float or uint8 input of four "
                "dimensions, NCHW or NHWC, or use dataset=arrays."
            )
        array = source()
        _require_shape(sample, array.shape, spec.shape, f"Correct the arrays for {name!r}.")
        if not np.isfinite(array).all():
            raise UnreadableError("it holds NaN or infinity")
        typed = array.astype(spec.dtype)
        if typed.dtype.kind != "f" and not np.array_equal(typed, array):
            raise UnreadableError(f"{name!r} takes {spec.dtype}, and these values do not fit that")
        content = _hash(typed)
        return InputTensor(typed, content, content)

    def _image(
        self, sample: Sample, given: Source, target: ModelInput, is_first: bool
    ) -> InputTensor:
        recipe = self.recipe
        source = given if isinstance(given, Path) else given()
        if isinstance(source, np.ndarray) and source.dtype != np.uint8:
            if source.dtype.kind != "f":
                raise NarrowgaugeError(
                    f"{where(sample)} holds {source.dtype}. Save uint8 images, or float tensors."
                )
            _require_shape(sample, source.shape, target.shape, "Use tensors made for this model.")
            return _ready_made(source, target)
        recipe.check(target)
        if target.channels == PAIR:
            raise NarrowgaugeError(
                f"{where(sample)} is one image, and an input of the model takes six channels. Save "
                "float tensors, and use dataset=arrays."
            )
        try:
            image = self._load(sample, source, target)
            pixels = recipe.pixels(image, target)
        except NarrowgaugeError as error:
            raise UnreadableError(error) from error
        frame = recipe.frame(image.size, target)
        if target.size_range and recipe.resize == "none":
            frame = (0, 0, *image.size)
            if self.keeps_sizes:
                target = _at_own_size(target, image)
            else:
                pixels, left, top = _at_size(pixels, target)
                frame = (left, top, *image.size)
        shape = in_layout(target.layout, target.channels, *pixels.shape[:2])
        _require_shape(
            sample, shape, target.shape, "Choose a recipe that resizes (preprocess.resize)."
        )
        origin = digest(source)[:32] if isinstance(source, Path) else _hash(source)
        if self.as_bytes and is_first and pixels.dtype == np.uint8:
            tensor = recipe.arranged(pixels.transpose(2, 0, 1), target)
        else:
            tensor = recipe.tensor(pixels, target)
        return InputTensor(tensor, _hash(pixels), origin, image.size, frame)

    def _load(self, sample: Sample, source: Path | np.ndarray, target: ModelInput) -> Image.Image:
        if not isinstance(source, Path):
            return _as_image(source)
        has_masks = sample.target or self.rules.heads or any(map(any, sample.outlines or ()))
        needs_true_size = has_masks or self.inputs.takes_original_size
        least_side = None if needs_true_size else self.recipe.least_side(target)
        return load_image(source, upright=self.recipe.exif_orientation, least_side=least_side)


def _at_own_size(target: ModelInput, image: Image.Image) -> ModelInput:
    """The input at an image's size, in those sides that the model leaves open."""
    assert target.size_range is not None
    least, most = target.size_range
    height = image.height if least[0] != most[0] else target.height
    width = image.width if least[1] != most[1] else target.width
    return target.of_size((height, width))
