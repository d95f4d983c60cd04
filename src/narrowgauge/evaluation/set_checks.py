"""Warnings about the calibration and evaluation sets themselves."""

from itertools import zip_longest

from narrowgauge.common.model_input import ModelInput, shape_text
from narrowgauge.data.stored.manifest import Manifest

_NAMES_SHOWN = 5


def _identities(manifest: Manifest) -> list[str]:
    pairs = zip_longest(manifest.stretches, manifest.hashes)
    return [stretch or pixels for stretch, pixels in pairs]


def shared_samples(calibration: Manifest, evaluation: Manifest) -> list[tuple[str, str]]:
    """The evaluation samples that calibration also used, each with its name there.

    Frames count as one if they are from one stretch of a video.
    """
    calibrated = dict(zip(_identities(calibration), calibration.names, strict=True))
    calibrated |= zip(calibration.hashes, calibration.names, strict=True)
    found = zip(evaluation.names, evaluation.hashes, _identities(evaluation), strict=True)
    twins = ((name, calibrated.get(pixels) or calibrated.get(own)) for name, pixels, own in found)
    return [(name, twin) for name, twin in twins if twin]


def overlap_warnings(shared: list[tuple[str, str]]) -> list[str]:
    if not shared:
        return []
    examples = ", ".join(f"{name} = {twin}" for name, twin in shared[:_NAMES_SHOWN])
    more = " and more" if len(shared) > _NAMES_SHOWN else ""
    return [
        f"{len(shared)} of the evaluation samples were also used for calibration, which flatters "
        f"INT8: {examples}{more}. Drop them from a set."
    ]


def skip_warnings(calibration: Manifest, evaluation: Manifest) -> list[str]:
    warnings = []
    for split, manifest in (("calibration", calibration), ("evaluation", evaluation)):
        if count := len(manifest.skipped):
            warnings.append(
                f"{count} unreadable {split} samples were skipped; its manifest names them."
            )
        if left_out := manifest.without_target:
            warnings.append(
                f"{len(left_out)} {split} images, such as {left_out[0]}, have no file in "
                f"dataset.{split}_targets, and were left out."
            )
    return warnings


def size_warnings(evaluation: Manifest, image: ModelInput | None) -> list[str]:
    """ONNX Runtime takes any size, so only this shows that an engine would not."""
    if not (evaluation.has_own_sizes and image and image.size_range):
        return []
    least, most = image.size_range
    beyond = [
        name
        for name, (width, height) in zip(evaluation.names, evaluation.sizes or (), strict=True)
        if not (least[0] <= height <= most[0] and least[1] <= width <= most[1])
    ]
    if not beyond:
        return []
    return [
        f"The engines take {shape_text(least)} to {shape_text(most)}, and {len(beyond)} evaluation "
        f"images, such as {beyond[0]}, are beyond that. Change model.min_size or model.max_size."
    ]
