"""Predictions and their metrics from outputs that a test writes out, with no model."""

import numpy as np

from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth


def manifest_for(outputs, **fields):
    names = [f"sample{row}" for row in range(len(next(iter(outputs.values()))))]
    return Manifest(names=names, sources=names, **fields)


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
