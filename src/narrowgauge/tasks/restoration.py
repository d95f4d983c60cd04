"""`task=restoration`: a picture, scored by its PSNR against a reference picture."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from PIL import Image

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.preview import stored_recipe
from narrowgauge.data.recipe import Recipe
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR, sample_errors
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.previews import with_difference
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    ChangeKind,
    Changes,
    Marks,
    Scored,
    Task,
    Truth,
    furthest_samples,
)
from narrowgauge.runner.readings.classes import as_planes
from narrowgauge.tasks.planes import picture_name, picture_output, plane_layout
from narrowgauge.tasks.settings import RestorationSettings

PSNR = Metric("psnr", "PSNR", "dB", pairing="mean")
# Identical pictures have an infinite PSNR, which no mean survives.
MOST_PSNR = 100.0
_LEAST_LIKELY_PSNR = 10
# ITU-R BT.601's luma from 16 to 235, on which super-resolution's figures are published.
_LUMA = np.array([65.481, 128.553, 24.966]) / 255
_CROP_SIDE = 96


def _planes(outputs: BatchOutputs) -> np.ndarray:
    output = picture_output(outputs, "restoration")
    planes = as_planes(output, plane_layout(output.shape, outputs.input_size))
    if planes.shape[1] not in (1, 3):
        raise NarrowgaugeError(
            f"The model gives {outputs.shapes_text()}, and a picture has 1 or 3 channels. Set "
            "model.output to a picture, or choose another task."
        )
    return planes


def _as_bytes(outputs: BatchOutputs, planes: np.ndarray) -> np.ndarray:
    """HWC bytes. A picture is taken to be scaled as the model's input is."""
    if planes.dtype == np.uint8:
        return planes.transpose(1, 2, 0)
    recipe = stored_recipe(outputs.manifest) or Recipe()
    if len(planes) == 1:
        mean, std = (float(np.mean(each)) for each in (recipe.mean, recipe.std))
        recipe = Recipe(scale=recipe.scale, mean=mean, std=std)
    return recipe.undo(planes, "chw")


def _shared_part(outputs: BatchOutputs, row: int, picture: np.ndarray) -> list[np.ndarray]:
    """The parts of the picture and of its reference that show the same."""
    factors = np.tile(np.divide(picture.shape[1::-1], outputs.input_size), 2)
    left, top, width, height = np.rint(outputs.frame(row) * factors).astype(int).tolist()
    target = outputs.manifest.picture(row)
    spare = np.subtract(target.shape[1::-1], (width, height))
    if (spare < 0).any() or (spare >= factors[:2]).any():
        if tuple(outputs.frame(row)[2:]) == outputs.image_size(row):
            raise NarrowgaugeError(
                f"For {outputs.manifest.names[row]}, the model gives {width}x{height} pixels, "
                f"and the reference is {target.shape[1]}x{target.shape[0]}. Use references made "
                "for this model's factor."
            )
        # The recipe resized the image, and so its reference too.
        target = np.asarray(
            Image.fromarray(target).resize((width, height), Image.Resampling.BICUBIC)
        )
    picture = picture[max(top, 0) : top + height, max(left, 0) : left + width]
    target = target[max(-top, 0) :, max(-left, 0) :][: picture.shape[0], : picture.shape[1]]
    return [picture, np.atleast_3d(target)]


def _middle(picture: np.ndarray) -> np.ndarray:
    """A square RGB crop for the page, enlarged if the picture is smaller."""
    side = min(_CROP_SIDE, *picture.shape[:2])
    places = np.arange(_CROP_SIDE) * side // _CROP_SIDE
    rows, columns = (places + (length - side) // 2 for length in picture.shape[:2])
    crop = picture[np.ix_(rows, columns)]
    return np.broadcast_to(crop, (_CROP_SIDE, _CROP_SIDE, 3))


def _side_by_side(
    subject: str, before: Arrays, after: Arrays, row: int
) -> list[tuple[str, np.ndarray]]:
    shown = with_difference(subject, before["crops"][row], after["crops"][row])
    return [("truth", before["true_crops"][row]), *shown] if "true_crops" in before else shown


@dataclass(frozen=True)
class Restoration(Task):
    restoration: RestorationSettings = field(default_factory=RestorationSettings)

    metrics = (PSNR, OUTPUT_ERROR)
    scored_by = "targets"
    reads_any_layout = False
    integers_are_ids = False

    def suited_to(self, outputs: BatchOutputs) -> Task:
        _planes(outputs)
        return self

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return outputs.names_besides(picture_name(outputs))

    def _psnr(self, picture: np.ndarray, target: np.ndarray, factor: int) -> float:
        is_grey = picture.shape[2] == 1
        if is_grey:
            target = np.atleast_3d(np.asarray(Image.fromarray(target.squeeze()).convert("L")))
        difference = picture.astype(float) - target
        if self.restoration.channels == "luma" and not is_grey:
            difference = difference @ _LUMA
        border = self.restoration.border
        border = (factor if factor > 1 else 0) if border is None else border
        if 0 < 2 * border < min(difference.shape[:2]):
            difference = difference[border:-border, border:-border]
        error = np.square(difference).mean()
        return min(MOST_PSNR, float(10 * np.log10(255**2 / error))) if error else MOST_PSNR

    def decode(self, outputs: BatchOutputs) -> Arrays:
        pictures = [_as_bytes(outputs, planes) for planes in _planes(outputs)]
        if not outputs.manifest.targets:
            return {"crops": np.stack(list(map(_middle, pictures)))}
        factor = round(pictures[0].shape[1] / outputs.input_size[0])
        pairs = list(map(partial(_shared_part, outputs), outputs.rows, pictures))
        return {
            "crops": np.stack([_middle(picture) for picture, _ in pairs]),
            "true_crops": np.stack([_middle(target) for _, target in pairs]),
            PSNR.name: np.array([self._psnr(picture, target, factor) for picture, target in pairs]),
        }

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        if (figures := found.decoded.get(PSNR.name)) is None:
            return Marks()
        return Marks({PSNR.name: round(float(figures.mean()), 4)}, {PSNR.name: figures})

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if reference.summary.get(PSNR.name, MOST_PSNR) >= _LEAST_LIKELY_PSNR:
            return None
        return (
            f"FP32 PSNR is under {_LEAST_LIKELY_PSNR} dB. Likely causes: the recipe, references of "
            "other images, or an output that is not scaled as the input is."
        )

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        if before.marks.paired:
            was, now = (each.marks.paired[PSNR.name] for each in (before, after))
            samples = furthest_samples(np.abs(was - now).round(2), lambda row: "")
            for sample in samples:
                row = sample.row
                kind: ChangeKind = "lost" if was[row] > now[row] else "gained"
                sample.captions = [(kind, f"{abs(was[row] - now[row]):.2f} dB")]
                sample.answers = {"FP32": f"{was[row]:.2f} dB", subject: f"{now[row]:.2f} dB"}
        else:
            errors = sample_errors(before.predictions, after.predictions)
            samples = furthest_samples(errors, lambda row: f"an error of {errors[row]:.2g}")
        decoded = (before.predictions.decoded, after.predictions.decoded)
        for sample in samples:
            sample.details = partial(_side_by_side, subject, *decoded, sample.row)
        note = f"The pictures that {subject} changed most come first, with each output's middle."
        return Changes(note, samples)
