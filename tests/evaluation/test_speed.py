"""What is said of INT8's speed, and that none of it is ever judged."""

import json
from dataclasses import replace

import pytest
from evaluation.figures import judged, results

from narrowgauge.evaluation.ranking import Entry, rank
from narrowgauge.evaluation.speed import builder_notes, speed_warnings
from narrowgauge.report.ranking_text import ranking_text
from narrowgauge.report.text import as_json, as_markdown, as_terminal


def estimates(relative_bytes, **others):
    return {
        "tuned_for": "tensorrt",
        "estimated_relative_bytes": relative_bytes,
        "estimated_relative_kernels": 1.25,
        "estimated_bytes_moved": int(relative_bytes * 10**7),
        "estimated_at_batch": 8,
        "estimated_faster": relative_bytes < 1,
        "lint_findings": 3,
        **others,
    }


@pytest.mark.parametrize(
    ("relative_bytes", "builder", "milliseconds", "expected"),
    [
        (0.5, None, {}, []),
        (1.5, None, {}, ["INT8 is unlikely"]),
        (0.5, "tensorrt 11", {"fp16": 2, "int8": 1}, []),
        (0.5, "tensorrt 11", {"fp16": 2, "int8": 3}, ["INT8 does not"]),
        (0.5, "tensorrt 11", {"fp16": 2, "int8": 2}, ["INT8 does not"]),
        (1.5, "tensorrt 11", {"fp16": 2, "int8": 1}, []),
        (1.5, "tensorrt 11", {"fp32": 2, "int8": 1}, ["INT8 is unlikely"]),
        (1.5, "tensorrt_rtx 1.7", {"fp16": 2, "int8": 1}, ["INT8 is unlikely"]),
    ],
)
def test_a_timing_outweighs_the_estimate_for_its_own_runtime(
    relative_bytes, builder, milliseconds, expected
):
    summary = {"int8": estimates(relative_bytes, builder=builder)}
    engines = {name: {"latency_median_ms": each} for name, each in milliseconds.items()}
    assert [" ".join(each.split()[:3]) for each in speed_warnings(summary, engines)] == expected


@pytest.mark.parametrize(
    ("builder", "tuned_for", "advice"),
    [
        ("tensorrt_rtx 1.7.1 (Linux x86_64)", "tensorrt", ["tuned_for=tensorrt_rtx."]),
        ("tensorrt 11.4.0 (Linux x86_64) on A100", "tensorrt_rtx", ["tuned_for=tensorrt."]),
        ("tensorrt_rtx 1.7.1 (Linux x86_64)", "tensorrt_rtx", []),
        ("tensorrt 11.4.0 (Linux x86_64) on A100", "tensorrt", []),
        ("a builder of my own", "tensorrt", []),
    ],
)
def test_another_builder_is_noted_with_the_setting_to_use(builder, tuned_for, advice):
    notes = builder_notes({"int8": {"builder": builder, "tuned_for": tuned_for}})
    assert [note.partition(", set ")[2] for note in notes] == advice


def test_a_slow_graph_from_another_builder_is_told_of_and_passes():
    before = results(0, name="main", **estimates(0.5))
    now = results(0, **estimates(1.5, builder="tensorrt_rtx 1.7"))
    (judgement := judged(now, before, inconclusive="fail")).note_speed(now, before)
    assert (judgement.verdict, judgement.exit_status) == ("pass", 0)
    for text in (as_terminal(judgement, {}), as_markdown(judgement, {})):
        assert "estimated and not timed" in text
        assert "warning: INT8 is unlikely to beat FP16 on tensorrt" in text
        assert "note: The engines were built by tensorrt_rtx" in text
    assert "| main | tensorrt | 8 | 0.50 | 1.25 | 3 |" in as_markdown(judgement, {})
    content = json.loads(as_json(judgement, {}))
    assert [each["estimated_relative_bytes"] for each in content["estimated_costs"]] == [0.5, 1.5]
    assert "tuned_for=tensorrt_rtx" in content["notes"][0]


@pytest.mark.parametrize("figures", [{}, estimates(0.5, estimated_relative_kernels="many")])
def test_a_baseline_needs_no_estimate(figures):
    before, now = results(0, name="main", **figures), results(0, **estimates(0.5))
    (judgement := judged(now, before)).note_speed(now, before)
    assert judgement.verdict == "pass"
    assert [cost.run for cost in judgement.costs] == ["now"]


def ranked(*runs):
    return rank([Entry(f"p{n}", {"n": str(n)}, run, "") for n, run in enumerate(runs)], None)


def test_a_sweep_trades_accuracy_against_the_estimate():
    ranking = ranked(*(results(n, **estimates(cost)) for n, cost in enumerate((1.5, 0.5, 0.7))))
    assert ranking.table["pareto"].tolist() == [True, True, False]
    text = ranking_text(ranking, markdown=True)
    assert "| est. MB moved | est. bytes | est. kernels |" in text
    assert "| 15.00 | 1.50 | 1.25 |" in text
    assert "estimated and not timed" in text


@pytest.mark.parametrize(
    "other", [{}, estimates(0.5, tuned_for="tensorrt_rtx"), estimates(0.5, estimated_at_batch=1)]
)
def test_unlike_estimates_are_not_traded_against_each_other(other):
    ranking = ranked(results(0, **estimates(1.5)), results(1, **other))
    assert ranking.cost == "graph_mb"
    assert "nan" not in ranking_text(ranking, markdown=False)


def test_a_sweep_prefers_the_clock():
    runs = [results(n, latency=2, **estimates(0.5)) for n in range(2)]
    assert ranked(*runs).cost == "latency_median_ms"
    assert ranked(runs[0], replace(runs[1], engines={})).cost == "estimated_mb_moved"
