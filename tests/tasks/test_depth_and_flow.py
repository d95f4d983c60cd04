"""Depth and optical flow, against the plain formulas with OpenCV's resizing."""

import cv2
import numpy as np
import pytest
from helpers import noise, refused
from predicted import manifest_for, predicted, scored, with_fields

from narrowgauge.data.dataset import Labelling
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.depth import Depth
from narrowgauge.tasks.fields import MOST_PICTURED
from narrowgauge.tasks.optical_flow import OpticalFlow
from narrowgauge.tasks.settings import DepthSettings, FlowSettings

COUNT = 5


def enlarged(plane, width=60, height=36):
    return cv2.resize(plane, (width, height), interpolation=cv2.INTER_LINEAR)


def summary_of(task, output, size, **fields):
    return scored(task, {"y": output}, {"y": output}, size, **fields)


def fault_of(task, output, size, **fields):
    manifest = manifest_for({"y": output}, **fields)
    reference = predicted(task, {"y": output}, size, manifest=manifest)
    return " ".join(Scorer(task, reference, Truth(manifest)).faults())


@pytest.mark.parametrize("shape", [(16, 24), (1, 16, 24), (16, 24, 1)])
@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("target_kind", ["depth", "inverse"])
@pytest.mark.parametrize("kind", ["depth", "inverse"])
def test_delta1_and_abs_rel(tmp_path, kind, target_kind, align, shape):
    def as_kind(depths, wanted):
        return depths if wanted == "depth" else 1 / depths

    seen = np.exp(noise(COUNT, 16, 24) / 2)
    depths = np.stack(list(map(enlarged, seen))) * np.exp(noise(COUNT, 36, 60, seed=1) / 6)
    is_known = noise(COUNT, 36, 60, seed=2) > np.arange(COUNT)[:, None, None] / 4 - 1
    output = 7 * as_kind(seen, kind) + 3 if align else as_kind(seen, kind)
    delta1, abs_rel = [], []
    for row in range(COUNT):
        counts = is_known[row] & (depths[row] <= 2)
        true, found = depths[row][counts], enlarged(output[row])[counts]
        if align:
            found = np.polyval(np.polyfit(found, as_kind(true, kind), 1), found)
        found = np.minimum(as_kind(found, kind), 2)
        delta1.append(100 * np.mean(np.maximum(found / true, true / found) < 1.25))
        abs_rel.append(np.mean(np.abs(found - true) / true))
    targets = 256 * as_kind(depths, target_kind) * is_known
    task = Depth(DepthSettings(kind, target_kind, align, target_scale=256, farthest=2))
    fields = with_fields(tmp_path, "depth", targets[:, None])
    found = summary_of(task, output.reshape(COUNT, *shape), (24, 16), **fields)
    assert 40 < found["delta1"] == pytest.approx(np.mean(delta1), abs=0.02)
    assert found["abs_rel"] == pytest.approx(np.mean(abs_rel), rel=1e-4)


def test_depth_by_hand(tmp_path):
    """A negative depth is wrong, a target of 0 is unknown, and so may be a whole image."""
    targets = np.float32([[[[1, 2], [4, 0]]], [[[0, 0], [0, 0]]]])
    output = np.float32([[[1.2, -2], [5, 9]]] * 2)
    task = Depth(DepthSettings(align=False))
    manifest = manifest_for({"y": output}, **with_fields(tmp_path, "depth", targets))
    reference = predicted(task, {"y": output}, (2, 2), manifest=manifest)
    scorer = Scorer(task, reference, Truth(manifest))
    found = scorer.score(reference).summary
    assert (found["delta1"], found["abs_rel"]) == pytest.approx((100 / 3, 1.45 / 3), abs=1e-5)
    assert "sample1" in scorer.warnings()[0]


def test_mistakes_in_the_set_up_get_no_verdict(tmp_path):
    depths = np.exp(noise(COUNT, 1, 16, 24))
    fields = with_fields(tmp_path, "depth", 1000 * depths)
    assert fault_of(Depth(), depths, (24, 16), **fields) == ""
    assert "depth.kind=inverse" in fault_of(Depth(), 1 / depths, (24, 16), **fields)
    assert "one depth" in fault_of(Depth(), 0 * depths, (24, 16), **fields)
    metric = Depth(DepthSettings(align=False))
    assert "depth.target_scale" in fault_of(metric, depths, (24, 16), **fields)
    flows = noise(COUNT, 2, 16, 24)
    fields = with_fields(tmp_path, "flow", flows)
    assert fault_of(OpticalFlow(), flows, (24, 16), **fields) == ""
    assert "order of the two" in fault_of(OpticalFlow(), -flows, (24, 16), **fields)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("input_size", [(24, 16), (192, 128)])
def test_epe_and_outliers_are_in_the_targets_pixels(tmp_path, input_size, channels_last):
    output = 20 * noise(COUNT, 2, 16, 24)
    flows = np.array([[enlarged(u) * 60 / 24, enlarged(v) * 36 / 16] for u, v in output])
    true = flows + 3 * noise(*flows.shape, seed=1)
    is_known = noise(COUNT, 36, 60, seed=2) > np.arange(COUNT)[:, None, None] / 4 - 1
    errors = np.linalg.norm(flows - true, axis=1)
    is_outlier = (errors > 3) & (errors / np.linalg.norm(true, axis=1) > 0.05)
    targets = np.where(is_known[:, None], true, np.nan)
    fields = with_fields(tmp_path, "flow", targets, sizes=[[120, 72]] * COUNT)
    given = output.transpose(0, 2, 3, 1) if channels_last else output
    found = summary_of(OpticalFlow(FlowSettings(scale=5)), given / 5, input_size, **fields)
    each = [image[known].mean() for image, known in zip(errors, is_known, strict=True)]
    assert found["epe"] == pytest.approx(np.mean(each), rel=1e-4)
    assert found["outliers"] == pytest.approx(100 * is_outlier[is_known].mean(), abs=0.03)


def test_padding_and_what_a_crop_cut_off_do_not_count(tmp_path):
    true = np.broadcast_to(np.float32([6, -4])[:, None, None], (COUNT, 2, 16, 32))
    # A letterbox of half the size, with nonsense beyond one row of the padding.
    output = 99 * noise(COUNT, 2, 16, 16)
    output[:, :, 3:13] = true[:, :, :10, :16] / 2
    other = output.copy()
    other[:, :, :3] = 0
    fields = with_fields(tmp_path, "flow", true, frames=[[0, 4, 16, 8]] * COUNT)
    found = scored(OpticalFlow(), {"y": output}, {"y": other}, (16, 16), **fields)
    assert (found["epe"], found["output_error"]) == (0, 0)
    true = noise(COUNT, 2, 16, 32)
    fields = with_fields(tmp_path, "flow", true, frames=[[-8, 0, 32, 16]] * COUNT)
    assert summary_of(OpticalFlow(), true[..., 8:24], (16, 16), **fields)["epe"] == 0


def test_which_of_several_outputs_is_read(tmp_path):
    flow = noise(COUNT, 2, 16, 24)
    fields = with_fields(tmp_path, "flow", flow)
    for outputs in (
        {"flow_up": flow, "flow_low": flow[..., ::8, ::8]},
        {"1": 0 * flow, "2": flow / 2, "3": flow},
        {"flow_forward": flow, "flow_backward": -flow, "occlusion": flow},
        {"refinements": np.stack([0 * flow, flow / 2, flow], axis=1)[:, :, None]},
    ):
        found = scored(OpticalFlow(), outputs, outputs, (24, 16), **fields)
        assert (found["epe"], len(found.get("unread_errors", ()))) == (0, len(outputs) - 1)
    plane = flow[:, 0]
    assert predicted(Depth(), {"depth_conf": plane, "depth": plane}).unread == ("depth_conf",)
    with refused("model.output", "a, b"):
        predicted(Depth(), {"a": plane, "b": plane})
    with refused("two numbers for each pixel"):
        predicted(OpticalFlow(), {"y": plane})


def on_import(task, labelling, channels=1, name="y", colours=3):
    outputs = {name: noise(1, channels, 16, 24)}
    feed = {"x": noise(1, colours, 16, 24)}
    batch = Decoding(task, labelling=labelling).batch(
        outputs, feed, manifest_for(outputs), range(1)
    )
    chosen = task.suited_to(batch)
    chosen.require_labels_to_fit(batch, 0)
    return chosen.name


def test_auto_never_scores_depth_or_flow_as_a_picture():
    depth, flow, greys = Labelling("depth"), Labelling("flow"), Labelling("pictures")
    colours = Labelling("pictures", is_coloured=True)
    assert on_import(AutoTask(), depth) == "depth"
    assert on_import(AutoTask(), flow, channels=2) == "optical_flow"
    assert on_import(AutoTask(), greys, name="predicted_depth") == "depth"
    assert on_import(AutoTask(), Labelling("masks"), name="disparity", colours=1) == "depth"
    for name in ("y", "DepthToSpace", "depth_to_space", "depthwise"):
        assert on_import(AutoTask(), greys, name=name, colours=1) == "restoration"
    for labelling, channels in ((greys, 3), (colours, 3), (greys, 6), (depth, 1)):
        with refused("task=depth", "task=restoration"):
            on_import(AutoTask(), labelling, colours=channels)
    for task in (AutoTask(), OpticalFlow()):
        with refused("The targets are pictures", ".flo"):
            on_import(task, colours, channels=2, name="flow")
    with refused("in colours"):
        on_import(Depth(), colours)
    with refused("optical flow"):
        on_import(Depth(), flow)


def test_a_large_set_keeps_little_of_each_sample():
    def kept(count):
        decoded = predicted(Depth(), {"y": noise(count, 64, 64)}, (8, 8)).decoded
        return sum(each.nbytes for each in decoded.values())

    assert kept(10 * MOST_PICTURED) < 1.4 * kept(MOST_PICTURED)
