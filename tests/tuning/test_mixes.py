"""What the search may choose for each kind of block, and that each choice makes a sound graph."""

import numpy as np
import pytest
from helpers import GRAPHS, observed, outputs_for, sample_graph, sample_names

from narrowgauge.common.feeds import image_feeds
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import Truth
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.mixes import Mixes
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.quantizer import Quantizer
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tuning.space import Candidate


@pytest.mark.parametrize(
    ("name", "tuned_for"),
    [*((name, "tensorrt") for name in GRAPHS), ("residual", "dla"), ("grouped", "tensorrt_rtx")],
)
def test_a_mix_with_every_open_technique_is_rebuilt_from_its_plan(name, tuned_for):
    model, samples = sample_graph(name)
    quantizer = Quantizer(
        model=model,
        statistics=observed(model, samples),
        samples=image_feeds(model, samples),
        method=Auto(),
        options=Int8Options(),
        placement=PLACEMENTS[tuned_for],
        decoding=Decoding(Outputs()),
        truth=Truth(Manifest(names=sample_names(samples))),
        is_searched=True,
    )
    mixes = Mixes.in_precisions(quantizer, ["int8"], is_timed=True)
    plain = quantizer.quantized(mixes.plan(mixes.plain("int8")), INT8)
    space = mixes.space({"int8": plain.scheme}, quantizer.split[1])
    assert ("extra_nodes" in space.techniques) == (tuned_for != "dla")
    assert space.power == 1 or len(space.errors) < 4  # this task's error is a sum of squares
    assert sum(mixes.estimated(mixes.fp16).shares.values()) == pytest.approx(1)

    every_other = ("int8" if n % 2 == 0 and e else "fp16" for n, e in enumerate(space.errors))
    candidate = Candidate(tuple(every_other), frozenset(space.techniques))
    written = mixes.tuned_plan(candidate)
    plans = mixes.plan(candidate), quantizer.plan_of(written.layers, written.techniques)
    tried, rebuilt = (outputs_for(quantizer.quantized(p, INT8).model, samples)["y"] for p in plans)
    np.testing.assert_array_equal(tried, rebuilt)
    exact = outputs_for(model, samples)["y"]
    assert np.linalg.norm(tried - exact) < 0.05 * np.linalg.norm(exact)
