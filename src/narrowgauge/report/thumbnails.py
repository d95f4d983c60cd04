"""The samples on which a precision and FP32 part ways."""

import base64
import io
from collections import Counter
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from narrowgauge.data.batch_stream import StoredSamples
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.preview import stored_recipe, stretched
from narrowgauge.tasks.yolo_outputs import CONFIDENT_SCORE
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import Scored

CONFUSIONS_SHOWN = 10
Flip = dict[str, Any]


@dataclass(frozen=True)
class Samples:
    """The evaluation set, as the page shows it."""

    folder: Path
    manifest: Manifest
    label_offset: int

    def class_name(self, label: int) -> str:
        names = self.manifest.classes
        return names[label] if 0 <= label < len(names) else f"class {label}"

    def with_pictures(self, flips: list[Flip], most: int) -> list[Flip]:
        """Up to `most` of the flips, taking each kind in turn so that none is crowded out."""
        kinds = ([f for f in flips if f["kind"] == kind] for kind in ("lost", "gained", "changed"))
        taken = list(filter(None, chain.from_iterable(zip_longest(*kinds))))[:most]
        taken.sort(key=lambda flip: flip["kind"], reverse=True)
        stored, recipe = StoredSamples(self.folder), stored_recipe(self.manifest)
        side = 160 if self.manifest.frames is None else 320
        for flip in taken:
            tensor = stored[flip["row"]]
            pixels = (recipe.undo if recipe else stretched)(tensor, self.manifest.layout)
            image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
            flip |= {"name": self.manifest.names[flip["row"]], "size": image.size}
            is_small = max(image.size) < side / 2
            image.thumbnail((side, side))
            image.save(file := io.BytesIO(), kind := "png" if is_small else "jpeg")
            flip["picture"] = (
                f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
            )
        return taken


def changed_answers(samples: Samples, before: np.ndarray, after: np.ndarray) -> list[Flip]:
    """Without labels, every changed answer. With them, those that were or became right."""
    was, now = (scores.argmax(axis=1) - samples.label_offset for scores in (before, after))
    labels, flips = samples.manifest.labels, []
    for row in np.flatnonzero(was != now).tolist():
        kinds = {was[row]: "lost", now[row]: "gained"}
        if kind := kinds.get(labels[row]) if labels else "changed":
            names = {"was": samples.class_name(was[row]), "now": samples.class_name(now[row])}
            flips.append({"row": row, "kind": kind, **names})
    return flips


def added_confusion(
    samples: Samples, before: np.ndarray, after: np.ndarray
) -> list[tuple[str, str, int, int]]:
    """The class, what it is taken for, and how often before and after; the greatest rise first."""
    was, now = (
        (scores.argmax(axis=1) - samples.label_offset).tolist() for scores in (before, after)
    )
    truth = samples.manifest.labels or was
    old, new = (
        Counter(pair for pair in zip(truth, answers, strict=True) if pair[0] != pair[1])
        for answers in (was, now)
    )
    return [
        (samples.class_name(pair[0]), samples.class_name(pair[1]), old[pair], new[pair])
        for pair, _ in (new - old).most_common(CONFUSIONS_SHOWN)
    ]


def changed_boxes(
    samples: Samples, before: tuple[Predictions, Scored], after: tuple[Predictions, Scored]
) -> list[Flip]:
    """The images with a labelled box that only one of the two finds."""
    was, now = before[1].found_boxes, after[1].found_boxes
    boxes, frames = samples.manifest.boxes, samples.manifest.frames
    if was is None or now is None or boxes is None or frames is None:
        return []
    labelled = [(row, box) for row, each in enumerate(boxes) for box in each]
    flips: dict[int, Flip] = {}
    for index in np.flatnonzero(was != now):
        (row, box), kind = labelled[index], "lost" if was[index] else "gained"
        flip = flips.setdefault(row, {"row": row, "kind": kind, "changes": [], "boxes": []})
        flip["changes"].append((kind, samples.class_name(int(box[0]))))
        flip["boxes"].append(("truth", box[1:5]))
    for role, (predictions, _) in (("before", before), ("after", after)):
        assert predictions.detections is not None
        for found in predictions.detections[predictions.detections[:, 2] >= CONFIDENT_SCORE]:
            if int(found[0]) in flips:
                flips[int(found[0])]["boxes"].append((role, found[3:]))
    for row, flip in flips.items():
        left, top, width, height = frames[row]
        scale, shift = np.array([width, height, width, height]), [left, top, 0, 0]
        flip["boxes"] = [(role, (box * scale + shift).round(1)) for role, box in flip["boxes"]]
    return list(flips.values())
