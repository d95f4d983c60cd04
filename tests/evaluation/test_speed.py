"""What is said of INT8's speed, what to ship, and the limits on measured times."""

import json
from dataclasses import replace

import pytest
from evaluation.figures import judged, results, timed, with_fp16

from narrowgauge.evaluation.ranking import Entry, rank
from narrowgauge.evaluation.shipping import what_to_ship
from narrowgauge.evaluation.speed import builder_notes, outlook
from narrowgauge.evaluation.tables import accuracy_table, table_text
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


FASTER, NOISE, SLOWER = (1.4, 1.3, 1.5), (1.05, 0.98, 1.1), (0.9, 0.85, 0.95)


@pytest.mark.parametrize(
    ("lost", "relative_bytes", "speedup", "shipped", "said"),
    [
        (0, 1.5, FASTER, "int8", "faster than FP16: its speed-up is 1.40 (95% interval 1.30 to"),
        (0, 0.5, NOISE, "fp16", "INT8 is not measurably faster"),
        (0, 0.5, (1.05, 1.0, 1.1), "fp16", "INT8 is not measurably faster"),
        (0, 0.5, SLOWER, "fp16", "INT8 is not measurably faster"),
        (500, 0.5, FASTER, "fp16", "INT8 fails the gate"),
        (0, 0.5, None, "int8", "only estimated. To measure it on your device, set device=ssh"),
        (0, 1.5, None, "fp16", "By estimate, INT8 is unlikely"),
        (500, 0.5, None, "fp16", "INT8 fails the gate"),
    ],
)
def test_what_to_ship(lost, relative_bytes, speedup, shipped, said):
    run = results(lost, **estimates(relative_bytes))
    judgement = judged(timed(run, {"int8": speedup}) if speedup else with_fp16(run))
    assert judgement.exit_status == bool(lost)
    assert json.loads(as_json(judgement, {}))["ship"] == shipped
    last_line = as_terminal(judgement, {}).splitlines()[-1]
    assert last_line.startswith(f"Ship {shipped.upper()}. ")
    assert said in last_line
    assert not (speedup and "estimate" in last_line)


def test_the_fastest_that_passes_is_shipped():
    def shipped(fp8_loses, **speedups):
        run, fp8 = results(0), results(fp8_loses)
        summary = {**run.summary, "fp8": fp8.summary["int8"]}
        run = replace(run, summary=summary, outcomes={**run.outcomes, "fp8": fp8.outcomes["int8"]})
        return what_to_ship(judged(timed(run, speedups))).precision

    assert shipped(0, int8=FASTER, fp8=(1.6, 1.5, 1.7)) == "fp8"
    assert shipped(500, int8=FASTER, fp8=(1.6, 1.5, 1.7)) == "int8"
    assert shipped(0, int8=FASTER, fp8=(1.6, 0.9, 2.3)) == "int8"
    assert shipped(0, int8=FASTER, fp8=NOISE, fp32=(2.0, 1.9, 2.1)) == "fp32"
    assert shipped(0, int8=NOISE, fp8=NOISE, fp32=FASTER) == "fp32"
    assert what_to_ship(judged(results(500))).precision == "fp32"
    assert what_to_ship(judged(results(0), least_share=None)).precision is None


@pytest.mark.parametrize(("is_other_runtime", "shipped"), [(True, "int8"), (False, "fp16")])
def test_onnx_runtimes_time_decides_only_for_onnx_runtime(is_other_runtime, shipped):
    run = results(0, **estimates(0.5))
    run = timed(run, {"int8": SLOWER}, "onnxruntime", is_other_runtime=is_other_runtime)
    choice = what_to_ship(judged(run))
    assert (choice.precision, choice.is_measured) == (shipped, not is_other_runtime)
    assert "ONNX Runtime" in choice.on_speed
    assert "ONNX Runtime ms" in table_text(run)
    assert "| ONNX Runtime on Orin |" in as_markdown(judged(run), {})
    for limit in ("least_speedup", "largest_slowdown"):
        assert (judged(run, run, **{limit: 1}).exit_status == 2) == is_other_runtime
    assert (ranked(run, run).cost == "latency_median_ms") != is_other_runtime


@pytest.mark.parametrize(
    ("limits", "verdict", "status"),
    [
        ({"least_speedup": 1.3}, "pass", 0),
        ({"least_speedup": 1.35}, "inconclusive", 0),
        ({"least_speedup": 1.35, "inconclusive": "fail"}, "inconclusive", 1),
        ({"least_speedup": 1.45}, "inconclusive", 1),
        ({"least_speedup": 1.6}, "fail", 1),
    ],
)
def test_a_speedup_is_judged_with_its_interval(limits, verdict, status):
    judgement = judged(timed(results(0), {"int8": FASTER}), **limits)
    assert (judgement.verdict, judgement.exit_status) == (verdict, status)
    assert what_to_ship(judgement).precision == ("fp16" if status else "int8")
    text = as_terminal(judgement, {})
    assert "speed-up against FP16 is 1.40 times (95% interval 1.30 to 1.50)" in text
    assert "samples cannot" not in text


@pytest.mark.parametrize(
    ("run", "named"),
    [
        (with_fp16(results(0, **estimates(0.1))), "INT8 was not timed. To measure"),
        (results(0, latency=1), "needs fp16"),
        (with_fp16(results(0, latency=1)), "speedup is missing"),
        (timed(results(0), {"int8": (1.4, float("nan"), 1.5)}), "speedup_low is NaN"),
    ],
)
def test_a_speedup_that_was_not_measured_never_passes(run, named):
    judgement = judged(run, least_speedup=1)
    assert judgement.exit_status == 2
    assert named in judgement.problems[0]


@pytest.mark.parametrize("key", ["device", "power_mode", "batch"])
def test_a_slowdown_needs_the_same_conditions(key):
    before, now = (timed(results(0), {"int8": FASTER}, **{key: each}) for each in (15, 25))
    (problem,) = judged(now, before, largest_slowdown=5).problems
    assert "which is 15 in now, and 25 here" in problem


def test_the_tables_have_the_device_the_time_and_the_speedup():
    run = timed(results(0), {"int8": FASTER})
    assert table_text(run).splitlines()[3].endswith(" 1.429 1.40 (1.30 to 1.50)   Orin")
    row = accuracy_table(run, run.metrics).loc["int8"]
    assert row[["speedup", "speedup_low", "speedup_high", "device"]].tolist() == [*FASTER, "Orin"]
    assert "| TensorRT on Orin | 8 | 1.429 | 1.40 (1.30 to 1.50) |" in as_markdown(judged(run), {})


@pytest.mark.parametrize(
    ("moved", "kernels", "cause"),
    [
        (0.6, 1.4, "takes at most 1.25 times the kernels."),
        (0.9, 1.0, "takes at most 0.85 times the bytes."),
        (0.9, 1.4, "1.25 times the kernels and at most 0.85 times the bytes."),
        (0.6, 1.0, "breaks a rule of TensorRT's."),
    ],
)
def test_an_unlikely_gain_is_told_with_its_real_cause(moved, kernels, cause):
    figures = estimates(moved, estimated_relative_kernels=kernels, estimated_faster=False)
    assert outlook(results(0, **figures).lowest.estimate).endswith(cause)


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
    notes = builder_notes(results(0, builder=builder, tuned_for=tuned_for))
    assert [note.partition(", set ")[2] for note in notes] == advice


def test_a_slow_graph_from_another_builder_is_told_of_and_passes():
    before = results(0, name="main", **estimates(0.5))
    now = results(0, **estimates(1.5, builder="tensorrt_rtx 1.7"))
    judgement = judged(now, before, inconclusive="fail")
    assert (judgement.verdict, judgement.exit_status) == ("pass", 0)
    for text in (as_terminal(judgement, {}), as_markdown(judgement, {})):
        assert "estimated and not timed" in text
        assert "INT8 is unlikely to beat FP16 on tensorrt" in text
        assert "note: The engines were built by tensorrt_rtx" in text
    assert "| main | tensorrt | 8 | 0.50 | 1.25 | 3 |" in as_markdown(judgement, {})
    content = json.loads(as_json(judgement, {}))
    assert [each["estimated_relative_bytes"] for each in content["estimated_costs"]] == [0.5, 1.5]
    assert "tuned_for=tensorrt_rtx" in content["notes"][0]


@pytest.mark.parametrize("figures", [{}, estimates(0.5, estimated_relative_kernels="many")])
def test_a_baseline_needs_no_estimate(figures):
    before, now = results(0, name="main", **figures), results(0, **estimates(0.5))
    judgement = judged(now, before)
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
