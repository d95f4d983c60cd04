"""Predictions and their metrics from outputs that a test writes out, with no model."""

import numpy as np

from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth


def manifest_for(outputs, **fields):
    names = [f"sample{row}" for row in range(len(next(iter(outputs.values()))))]
    return Manifest(names=names, sources=names, **fields)


def with_fields(folder, kind, fields, **others):
    """Fields of the manifest, for targets of (channel, row, column)."""
    for row, each in enumerate(fields):
        np.save(folder / f"{row}.npy", np.float32(each))
    names = [f"{row}.npy" for row in range(len(fields))]
    sizes = [list(each.shape[:0:-1]) for each in fields]
    return {
        "targets": names,
        "folder": folder,
        "target_form": {"kind": kind},
        "sizes": sizes,
    } | others


def predicted(task, outputs, size=(100, 100), facts=None, inputs=None, manifest=None, **fields):
    """What the task keeps of `outputs`, from a model whose input has this width and height."""
    manifest = manifest or manifest_for(outputs, **fields)
    feed = {"x": np.zeros((len(manifest.names), 3, *size[::-1]), np.float32), **(inputs or {})}
    decoding = Decoding(task, facts=GraphFacts(**facts or {}))

    def run_all(feeds):
        return ({name: np.asarray(array) for name, array in outputs.items()} for _ in feeds)

    return collect(run_all, [feed], manifest, "test", decoding, quiet=True)


def scored(task, before, after, size=(100, 100), facts=None, manifest=None, offset=0, **fields):
    """The summary of a model that gives `after` where FP32 gives `before`."""
    manifest = manifest or manifest_for(before, **fields)
    reference, found = (predicted(task, o, size, facts, manifest=manifest) for o in (before, after))
    return Scorer(task, reference, Truth(manifest, offset)).score(found).summary


# One dog, written out in each layout of a detector.
# Class 1 of 3 with a score of 0.8, in an input of 200x100.
SIZE, CORNERS, CENTRED, FRACTIONS = (
    (200, 100),
    [20, 30, 60, 90],
    [40, 60, 40, 60],
    [0.2, 0.6, 0.2, 0.6],
)
SCORES = [0, 0.8, 0]
SELECTED = {"selected": frozenset(["y"])}


def among(row, others=0.0, count=12):
    """One image's table, with this row and others that hold nothing."""
    table = np.full((1, count, *np.shape(row)), others, np.float32)
    table[0, 0] = row
    return table


LAYOUTS = {
    "yolov5": ({"y": among([*CENTRED, 1, *SCORES])}, {}),
    "yolov8": ({"y": among([*CENTRED, *SCORES]).transpose(0, 2, 1)}, {}),
    "yolov8_transposed": ({"y": among([*CENTRED, *SCORES])}, {"metadata": {"names": "[1, 2, 3]"}}),
    "boxes_scores": ({"boxes": among(CORNERS), "scores": among(SCORES)}, {}),
    "end_to_end": ({"y": among([*CORNERS, 0.8, 1])}, {}),
    "indexed_rows": (
        {"y": among([0, *CORNERS, 1, 0.8], count=1)},
        {**SELECTED, "rows": frozenset(["y"])},
    ),
    "paddle": ({"y": among([1, 0.8, *CORNERS]), "n": np.int64([1])}, {}),
    "rtdetr": ({"y": among([*FRACTIONS, *SCORES], [0.5, 0.5, 0.1, 0.1, 0, 0, 0])}, SELECTED),
    "detr_softmax": (
        {"logits": among(np.log([1, 16, 1, 2]), [-9, -9, -9, 9]), "pred_boxes": among(FRACTIONS)},
        {},
    ),
    "detr_sigmoid": (
        {"logits": among([-9, np.log(4), -9], -9), "pred_boxes": among(FRACTIONS)},
        {},
    ),
    "labels_boxes_scores": (
        {"labels": among(1).astype(int), "boxes": among(CORNERS), "scores": among(0.8)},
        {},
    ),
}
