"""The changed samples of a task that does not show its own: other answers, or moved outputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from narrowgauge.evaluation.metric import Metric, judged_metric
from narrowgauge.evaluation.output_errors import sample_errors
from narrowgauge.evaluation.predictions import PREVIEWS
from narrowgauge.evaluation.previews import side_by_side
from narrowgauge.evaluation.task import ChangedSample, ChangeKind, Changes, Scored, Truth


def _plain_answers(run: Scored, truth: Truth) -> list[str] | None:
    """The task's decoded answers, if it has a word or a number for each sample."""
    count = len(truth.manifest.names)
    columns = [each for each in run.predictions.decoded.values() if each.shape == (count,)]
    if not columns:
        return None
    # Words before whole numbers, and those before what may only be a confidence.
    answers = min(columns, key=lambda c: (c.dtype.kind != "U", c.dtype.kind == "f")).tolist()
    return [f"{each:.4g}" if isinstance(each, float) else str(each) for each in answers]


def _gains(metrics: Sequence[Metric], before: Scored, after: Scored) -> np.ndarray | None:
    """How much better each sample has become, if the labels judge each on its own."""
    metric = judged_metric(metrics, before.marks.paired)
    if not metric or not metric.needs_labels or metric.pairing == "resampled":
        return None
    was, now = (np.ma.filled(run.marks.paired[metric.name], 0) for run in (before, after))
    return np.asarray((now.astype(float) - was) * (1 if metric.higher_is_better else -1))


def plain_changes(
    metrics: Sequence[Metric], before: Scored, after: Scored, truth: Truth, subject: str
) -> Changes | None:
    errors = np.zeros(len(truth.manifest.names))
    if before.predictions.outputs and after.predictions.outputs:
        errors = sample_errors(before.predictions, after.predictions)
    gains = _gains(metrics, before, after)
    was, now = (_plain_answers(run, truth) for run in (before, after))
    is_changed = errors > 0 if gains is None else gains != 0
    if was and now:
        is_changed = np.not_equal(was, now) | (False if gains is None else is_changed)
    elif gains is None and not after.predictions.outputs:
        return None
    labels = truth.texts or list(map(truth.class_name, truth.manifest.labels or ()))
    columns = {"truth": labels, "FP32": was, subject: now}
    runs = (before.predictions, after.predictions)
    previews = [run.unpacked(PREVIEWS) for run in runs if run.previews]
    samples = []
    for row in np.argsort(-errors, kind="stable").tolist():
        if is_changed[row]:
            gain = 0 if gains is None else gains[row]
            kind: ChangeKind = "lost" if gain < 0 else "gained" if gain > 0 else "changed"
            caption = f"an error of {errors[row]:.2g}" if errors[row] else ""
            answers = {who: column[row] for who, column in columns.items() if column}
            samples.append(ChangedSample(row, [(kind, caption)], answers))
            if len(pair := [each[row] for each in previews if each[row]]) == 2:
                samples[-1].details = partial(side_by_side, subject, *pair)
    note = f"{subject} changed {len(samples):,} samples. Those that moved furthest come first."
    return Changes(note, samples)
