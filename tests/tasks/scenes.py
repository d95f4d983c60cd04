"""Images with objects on a grid, their labels, and what detectors of each kind give for them."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from predicted import manifest_for

from narrowgauge.data.labels.outlines import encoded_mask

CELL = 16
CLASSES = 3
# Where each keypoint lies, from the centre of its box.
POINTS = np.array([[-3, -3], [3, 3]])


@dataclass(frozen=True)
class Scene:
    """What a model sees in each cell of each image. Only the first `count` cells hold an object."""

    side: int
    count: int
    centres: np.ndarray
    sizes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    points: np.ndarray
    masks: np.ndarray  # 1 where an object's mask is alive, and 0 where it is dead
    angles: np.ndarray  # in radians, for the models that give rotated boxes

    @classmethod
    def drawn(cls, seed, images=8, grid=4, count=12, classes=CLASSES):
        draws = np.random.default_rng(seed)
        shape = (images, grid * grid)
        cells = np.stack(np.divmod(np.arange(grid * grid), grid), axis=1) * CELL + CELL / 2
        centres = np.stack([draws.permutation(cells) for _ in range(images)])
        scores = draws.uniform(0.7, 0.95, shape) * (np.arange(grid * grid) < count)
        points = np.concatenate([centres[:, :, None] + POINTS, np.ones((*shape, 2, 1))], axis=3)
        sizes = draws.choice([10.0, 12.0], (*shape, 2))
        labels = np.broadcast_to(np.arange(grid * grid) % classes, shape)
        masks, angles = np.ones(shape), draws.uniform(0.5, 1, shape)
        return cls(grid * CELL, count, centres, sizes, labels, scores, points, masks, angles)

    def blurred(self, amount):
        """As a sound model in a lower precision sees it."""
        draws = np.random.default_rng(0)
        parts = {"centres": 2, "sizes": 2, "scores": 0.2 * self.scores, "points": [2, 2, 0]}
        parts["angles"] = 0.2
        for name, spread in parts.items():
            values = getattr(self, name)
            parts[name] = values + amount * np.asarray(spread) * draws.uniform(-1, 1, values.shape)
        return replace(self, **parts)

    @property
    def corners(self):
        return np.concatenate([self.centres - self.sizes / 2, self.centres + self.sizes / 2], 2)

    @property
    def centred(self):
        return np.concatenate([self.centres, self.sizes], 2)

    @property
    def slim(self):
        """A rotated box is slim, so that its angle matters."""
        return self.sizes * [1.2, 0.6]

    @property
    def rotated(self):
        """The corners, as OpenCV places them."""
        parts = (
            self.centres.reshape(-1, 2),
            self.slim.reshape(-1, 2),
            np.degrees(self.angles).flat,
        )
        corners = list(map(cv2.boxPoints, zip(*parts, strict=True)))
        return np.reshape(corners, (*self.scores.shape, 8))

    @property
    def by_class(self):
        return np.eye(CLASSES)[self.labels] * self.scores[..., None]

    @property
    def planes(self):
        """Each object's mask is a square of 8 pixels, in the middle of its cell."""
        middles = self.centres // CELL * CELL + CELL / 2
        across, down = np.moveaxis(abs(np.arange(self.side) + 0.5 - middles[..., None]) < 4, 2, 0)
        return down[..., None] & across[..., None, :]

    def manifest(self, is_labelled=True, **fields):
        sizes = {"sizes": [[self.side] * 2] * len(self.scores)}
        if not is_labelled:
            return manifest_for({"y": self.scores}, **sizes)
        corner_and_size = np.concatenate([self.corners[..., :2], self.sizes], 2) / self.side
        rows = np.dstack([self.labels, corner_and_size, 0 * self.scores])[:, : self.count]
        points = self.points / [self.side, self.side, 1]
        outlines = [
            [
                {"mask": encoded_mask(mask).decode(), "keypoints": each.ravel().tolist()}
                | {"corners": (around / self.side).tolist()}
                for mask, each, around in zip(masks[: self.count], own, corners, strict=False)
            ]
            for masks, own, corners in zip(self.planes, points, self.rotated, strict=True)
        ]
        labels = {"boxes": rows.tolist(), "outlines": outlines}
        return manifest_for({"y": self.scores}, **sizes, **labels, **fields)


def _yolov8(scene, *extras):
    return {"y": np.dstack([scene.centred, scene.by_class, *extras]).transpose(0, 2, 1)}


def _detr(scene):
    scores = scene.by_class.clip(1e-9)
    return {"logits": np.log(scores / (1 - scores)), "boxes": scene.centred / scene.side}


def _with_prototypes(scene):
    prototype = 2.0 * scene.planes.any(axis=1, keepdims=True) - 1
    return _yolov8(scene, 4 * scene.masks) | {"prototypes": prototype}


_MODELS = {
    "yolov5": lambda s: {"y": np.dstack([s.centred, s.scores, np.eye(CLASSES)[s.labels]])},
    "yolov8": _yolov8,
    "end_to_end": lambda s: {"y": np.dstack([s.corners, s.scores, s.labels])},
    "detr": _detr,
    "pose": lambda s: _yolov8(s, s.points.reshape(*s.scores.shape, -1)),
    "prototypes": _with_prototypes,
    "query masks": lambda s: _detr(s) | {"masks": (8 * s.planes - 4) * s.masks[..., None, None]},
    "oriented": lambda s: _yolov8(replace(s, sizes=s.slim), s.angles),
    "oriented rows": lambda s: {"y": np.dstack([s.centres, s.slim, s.scores, s.labels, s.angles])},
}
MODELS = list(_MODELS)


def outputs_of(model, scene):
    return {name: array.astype(np.float32) for name, array in _MODELS[model](scene).items()}


def facts_of(model):
    if model.startswith("oriented"):
        return {"metadata": {"task": "obb"}}
    return {"metadata": {"task": "pose", "kpt_shape": "[2, 3]"}} if model == "pose" else {}
