"""What a set of targets is, and how its masks hold their classes.

One file seldom tells. In a mask of 0 and 255, white is the foreground, unless other masks of the
set have classes, where it marks pixels to ignore. So the whole set decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.dataset import Labelling
from narrowgauge.data.labels.target_files import (
    WHITE,
    alpha_of,
    as_brightness,
    as_numbers,
    as_picture,
)

TargetKind = Literal["masks", "pictures", "depth", "flow"]
MaskReading = Literal["numbers", "greys", "black_and_white"]
# A photograph has more colours, or levels of grey, than one image has classes.
_MOST_CLASSES = 64
_FEW_COLOURS = 8
# The levels from here to there are neither black nor white, even after JPEG.
_LEAST_GREY, _LEAST_WHITE = 16, 240
# Antialiasing and JPEG leave grey on edges only, where it hardly forms even patches.
_MOST_GREY_SHARE = 0.4
_MOST_EVEN_SHARE = 0.1
_AS_INDEX_MASKS = "Save the masks as PNG files whose pixels are the numbers of the classes"


@dataclass(frozen=True)
class KnownLook:
    """A file whose format, or the palette, says what it is."""

    name: str
    kind: TargetKind

    @classmethod
    def of_field(cls, field: np.ndarray, name: str) -> "KnownLook":
        return cls(name, "depth" if len(field) == 1 else "flow")


@dataclass(frozen=True)
class Look:
    """The little that is kept of one image."""

    name: str
    has_16_bits: bool
    is_lossy: bool
    is_transparent: bool
    is_cut_out: bool  # a photograph with a transparent background
    is_coloured: bool  # and so it has no numbers
    numbers: frozenset[int]  # empty if they are too many for a mask
    colours: frozenset[tuple[int, ...]]  # of its opaque pixels; likewise
    palette: dict[int, tuple[int, ...]]  # of the indices that it uses
    even_share: float  # of its pixels, that equal their neighbours
    brightness: np.ndarray | None  # how many pixels have each level
    even_greys: int


def _even(pixels: np.ndarray) -> np.ndarray:
    """Whether each pixel equals those to its right and below, for all that have them."""
    planes = np.atleast_3d(pixels)
    own = planes[:-1, :-1]
    return np.asarray(((own == planes[1:, :-1]) & (own == planes[:-1, 1:])).all(axis=2))


def look_at(image: Image.Image, name: str) -> Look:
    numbers = as_numbers(image)
    used = np.flatnonzero(np.bincount(numbers.ravel())).tolist() if numbers.ndim == 2 else []
    entries = image.getpalette() or []
    palette = {index: tuple(entries[3 * index : 3 * index + 3]) for index in used if entries}
    is_transparent = alpha_of(image) is not None
    shown = np.asarray(image.convert("RGBA")).reshape(-1, 1, 4)
    opaque = shown[shown[:, 0, 3] == WHITE] if is_transparent else shown
    colours = Image.fromarray(opaque).getcolors(_MOST_CLASSES) if len(opaque) else None
    # A palette that was never filled in shows all its classes alike.
    hides_classes = len(set(palette.values())) < len(palette) and len(colours or ()) == 1
    brightness = None if hides_classes and not is_transparent else as_brightness(image)
    histogram, even_greys = None, 0
    if brightness is not None:
        histogram = np.bincount(brightness.ravel(), minlength=WHITE + 1).astype(np.uint32)
        even = brightness[:-1, :-1][_even(brightness)]
        even_greys = int(((even >= _LEAST_GREY) & (even < _LEAST_WHITE)).sum())
    return Look(
        name=name,
        has_16_bits=image.mode == "I;16",
        is_lossy=image.format in ("JPEG", "MPO"),
        is_transparent=is_transparent,
        is_cut_out=is_transparent and len(opaque) > 0 and colours is None,
        is_coloured=numbers.ndim == 3,
        numbers=frozenset(used if len(used) <= _MOST_CLASSES else ()),
        colours=frozenset(tuple(np.ravel(colour)[:3].tolist()) for _, colour in colours or ()),
        palette=palette,
        even_share=float(_even(numbers).sum() / (image.width * image.height)),
        brightness=histogram,
        even_greys=even_greys,
    )


@dataclass(frozen=True)
class TargetForm:
    kind: TargetKind
    may_be_masks: bool = False  # though they are taken for pictures
    reading: MaskReading = "numbers"
    fault: str | None = None  # why they cannot be read as masks
    is_coloured: bool = False

    def labelling(self) -> Labelling:
        return Labelling(self.kind, may_be_masks=self.may_be_masks, is_coloured=self.is_coloured)

    def mask(self, image: Image.Image) -> np.ndarray:
        """The class of each pixel of one of the set's files."""
        if self.fault:
            raise NarrowgaugeError(f"{self.fault} For reference pictures, set task=restoration.")
        if self.reading == "black_and_white":
            return np.asarray(np.asarray(as_brightness(image)) > WHITE // 2, np.uint8)
        is_grey_palette = self.reading == "greys" and image.mode == "P"
        return as_picture(image) if is_grey_palette else as_numbers(image)


def _black_and_white(looks: Sequence[Look]) -> TargetForm | None:
    histograms = [each.brightness for each in looks if each.brightness is not None]
    are_cut_outs = any(each.is_cut_out for each in looks)
    # Alpha is not the mask where shapes of several colours stand on a transparent background.
    shapes = [each.colours for each in looks if each.is_transparent and not are_cut_outs]
    tints = set().union(*shapes) - {(0,) * 3, (WHITE,) * 3}
    has_classes = len(tints) > 1 or any(len(colours) > 1 for colours in shapes)
    if len(histograms) < len(looks) or has_classes:
        return None
    histogram = np.sum(histograms, axis=0)
    black, grey, white = (part.sum() for part in np.split(histogram, [_LEAST_GREY, _LEAST_WHITE]))
    # Class numbers are small, and white may stand beside them for pixels to ignore.
    high_levels = np.count_nonzero(histogram[4 * _LEAST_GREY : WHITE])
    has_soft_edges = (
        any(each.is_lossy for each in looks)
        or high_levels >= _FEW_COLOURS
        or (high_levels >= 2 and grey < white / 2)
    )
    has_grey_areas = (
        grey > _MOST_GREY_SHARE * histogram.sum()
        or sum(each.even_greys for each in looks) > _MOST_EVEN_SHARE * grey
    )
    is_pure = np.count_nonzero(histogram[1:]) == 1
    if not white or not (is_pure or (has_soft_edges and not has_grey_areas)):
        return None
    # Thin strokes, as of print and handwriting, are as usual in pictures as in masks.
    is_unclear = are_cut_outs or bool(grey > min(black, white))
    return TargetForm("pictures" if is_unclear else "masks", is_unclear, "black_and_white")


def _clashing_palettes(looks: Sequence[Look]) -> str | None:
    """Two files in which one index has different colours, as after an optimiser."""
    seen: dict[int, Look] = {}
    for look in looks:
        for index, colour in look.palette.items():
            if (other := seen.setdefault(index, look)).palette[index] != colour:
                return f"{other.name} and {look.name}"
    return None


def _has_classes_as_greys(looks: Sequence[Look]) -> bool:
    """Whether the palettes only pack the levels of grey masks, and do not show their indices."""
    for look in looks:
        colours = set(look.palette.values())
        if len(colours) < len(look.palette) or any(len(set(each)) > 1 for each in colours):
            return False
    greys = {colour[0] for look in looks for colour in look.palette.values()}
    return bool(_clashing_palettes(looks)) or max(greys - {WHITE}, default=0) < _MOST_CLASSES


def _fault(looks: Sequence[Look], reading: MaskReading) -> str | None:
    for look in looks:
        if look.is_coloured:
            return (
                f"The mask {look.name} is a colour picture, which does not say which colour is "
                "which class. Set segmentation.palette to a file that does."
            )
        if look.is_lossy:
            return (
                f"The mask {look.name} is a JPEG, which alters the numbers of its classes, and the "
                f"masks are not black and white. {_AS_INDEX_MASKS}."
            )
        has_shapes = look.brightness is not None and np.count_nonzero(look.brightness) > 1
        if look.is_transparent and has_shapes and len(look.numbers) == 1:
            return (
                f"The mask {look.name} lies in its alpha channel, and the masks are not all black "
                f"and white. {_AS_INDEX_MASKS}."
            )
    if reading == "numbers" and (clash := _clashing_palettes(looks)):
        return (
            f"The masks {clash} give one index different colours, so their indices are not "
            f"classes. {_AS_INDEX_MASKS}, all with the same palette."
        )
    ones = [each.name for each in looks if 1 in each.numbers]
    whites = [each.name for each in looks if WHITE in each.numbers]
    is_binary = all(each.numbers and each.numbers <= {0, 1, WHITE} for each in looks)
    if is_binary and ones and whites and set(ones).isdisjoint(whites):
        return (
            f"The mask {ones[0]} marks pixels with 1, {whites[0]} with 255, and none with both, so "
            "255 may be the foreground or pixels to ignore. Mark the foreground alike in all."
        )
    return None


def _are_masks(looks: Sequence[Look], reading: MaskReading) -> bool:
    """Whether most files look like masks: few numbers or colours, in even patches."""
    has_few_colours = len(set().union(*(each.colours for each in looks))) <= _FEW_COLOURS
    share_a_palette = reading == "greys" or not _clashing_palettes(looks)

    def is_mask(look: Look) -> bool:
        is_even = look.even_share >= 0.5
        if look.is_coloured or (look.palette and not share_a_palette):
            return bool(look.colours) and has_few_colours and is_even
        if look.palette and reading == "numbers":
            return bool(look.numbers) and (is_even or has_few_colours)
        levels = {each[0] for each in look.palette.values()} or look.numbers
        are_small = all(each < _MOST_CLASSES or each >= _LEAST_WHITE for each in levels)
        return bool(look.numbers) and (is_even or are_small)

    return 2 * sum(map(is_mask, looks)) > len(looks)


def _of_images(looks: Sequence[Look]) -> TargetForm:
    if form := _black_and_white(looks):
        return form
    reading: MaskReading = "greys" if _has_classes_as_greys(looks) else "numbers"
    kind: TargetKind = "masks" if _are_masks(looks, reading) else "pictures"
    if kind == "pictures" and all(each.has_16_bits for each in looks):
        kind = "depth"
    is_coloured = any(each.is_coloured for each in looks)
    return TargetForm(kind, reading=reading, fault=_fault(looks, reading), is_coloured=is_coloured)


def surveyed(looks: Sequence[Look | KnownLook]) -> TargetForm:
    images = [each for each in looks if isinstance(each, Look)]
    if len(images) == len(looks):
        return _of_images(images)
    known = [each for each in looks if isinstance(each, KnownLook)]
    # Beside files of depth, a grey image is depth too.
    others = [each.name for each in images if each.is_coloured or known[0].kind != "depth"]
    if others := others + [each.name for each in known if each.kind != known[0].kind]:
        raise NarrowgaugeError(
            f"The target {known[0].name} is {known[0].kind}, and {others[0]} is not. Give targets "
            "of one kind."
        )
    return TargetForm(known[0].kind)
