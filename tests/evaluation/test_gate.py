import json
from dataclasses import replace

import numpy as np
import pytest
from evaluation.figures import judged, results
from helpers import refused

from narrowgauge.evaluation.outcomes import Outcomes
from narrowgauge.evaluation.ranking import Entry, pareto_front, rank
from narrowgauge.evaluation.results import Results
from narrowgauge.report.ranking_text import ranking_text
from narrowgauge.report.text import as_json, as_markdown, as_terminal, headline
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.restoration import Restoration


@pytest.mark.parametrize(
    ("lost", "samples", "limits", "verdict", "status"),
    [
        (50, 10_000, {}, "pass", 0),  # 99% of 80 points allows a drop of 0.8
        (80, 10_000, {}, "inconclusive", 0),
        (80, 10_000, {"inconclusive": "fail"}, "inconclusive", 1),
        (80, 10_000, {"inconclusive": "measured"}, "inconclusive", 0),
        (81, 10_000, {"inconclusive": "measured"}, "inconclusive", 1),
        (120, 10_000, {}, "fail", 1),
        (0, 100, {}, "inconclusive", 0),
        (50, 10_000, {"largest_drop": 0.2}, "fail", 1),
        (120, 10_000, {"largest_drop": 2}, "fail", 1),
        (120, 10_000, {"largest_drop": 2, "least_share": None}, "pass", 0),
        (50, 10_000, {"least_agreement": 99}, "pass", 0),
        (50, 10_000, {"least_agreement": 99.9}, "fail", 1),
        (50, 10_000, {"least_int8_share": 90}, "pass", 0),
        (50, 10_000, {"least_int8_share": 96}, "fail", 1),
        (0, 10_000, {"least_share": None}, "error", 2),
    ],
)
def test_verdicts(lost, samples, limits, verdict, status):
    judgement = judged(results(lost, samples, int8_share=95.0, builder="rtx"), **limits)
    assert (judgement.verdict, judgement.exit_status) == (verdict, status)
    assert bool(judgement.warnings()) == (verdict in ("inconclusive", "error"))


def test_too_few_samples_says_how_many_would_do():
    assert "100 samples cannot decide. About 480 " in judged(results(0, 100)).warnings()[0]


def test_a_loss_since_the_baseline_is_paired():
    judgement = judged(results(60), results(10, name="main"), largest_drop=0.3)
    check = judgement.checks[-1]
    assert (check.against, check.value, check.lost, check.gained) == ("main", 0.5, 50, 0)
    assert check.verdict == "fail"


@pytest.mark.parametrize(("latency", "verdict"), [(2.1, "pass"), (2.3, "fail")])
def test_latency(latency, verdict):
    judgement = judged(results(0, latency=latency), results(0, latency=2), largest_slowdown=10)
    assert judgement.verdict == verdict


def test_times_taken_in_different_ways_are_not_compared():
    before, after = results(0, name="main", latency=2), results(0, latency=1)
    after.engines["int8"]["timed_with"] = "cuda_graph"
    assert rank([Entry(run.name, {}, run, "") for run in (before, after)], None).cost == "graph_mb"
    judgement = judged(after, before, largest_slowdown=10)
    assert judgement.verdict == "error"
    assert "plain_launches in main, and with cuda_graph here" in judgement.problems[0]
    before.engines["int8"]["timed_with"] = "cuda_graph"
    assert judged(after, before, largest_slowdown=10).verdict == "pass"


@pytest.mark.parametrize(
    ("changes", "limits", "named"),
    [
        ({"top1": float("nan")}, {}, "int8's top1 is NaN"),
        ({"kl": float("inf")}, {}, "int8's kl is inf"),
        ({"top1": None}, {}, "int8's top1 is missing"),
        ({"data": "b"}, {}, "evaluation data differ"),
        ({"runtime": "gpu"}, {}, "runtimes differ: cpu in main, and gpu here"),
        ({"runtime": "gpu"}, {"allow_other_runtime": True, "largest_slowdown": 5}, "same runtime"),
        ({}, {"least_int8_share": 50}, "int8_share is missing"),
        ({}, {"largest_slowdown": 5}, "latency_median_ms is missing"),
    ],
)
def test_it_never_passes_by_accident(changes, limits, named):
    judgement = judged(results(0, **changes), results(0, name="main"), **limits)
    assert judgement.exit_status == 2
    assert named in as_terminal(judgement, {})


def test_another_runtime_is_compared_on_request():
    judgement = judged(results(0, runtime="gpu"), results(0), allow_other_runtime=True)
    assert judgement.verdict == "pass"
    assert "runtimes differ" in judgement.warnings()[0]


@pytest.mark.parametrize("samples", [1, 8, 13])
def test_outcomes_survive_json(samples):
    arrays = {"top1": np.arange(samples) % 3 == 0, "map": np.float32([1.5, np.nan])}
    stored = json.loads(json.dumps(Outcomes(samples, "hash", arrays).to_json()))
    np.testing.assert_equal(Outcomes.from_json(stored, AutoTask.metrics).arrays, arrays)


def test_a_users_text_stays_text_in_markdown():
    changes = {"model.path": ("a_b.onnx", "x|<img>[y](z)\n @team #1")}
    judgement = judged(results(0))
    row = as_markdown(judgement, changes).splitlines()[-1]
    assert row == r'| model.path | "a_b.onnx" | "x\|\<img\>\[y\](z)\\n @&#8203;team #&#8203;1" |'
    assert (
        json.loads(as_json(judgement, changes))["changed_settings"]["model.path"]["before"]
        == "a_b.onnx"
    )


def test_the_pareto_front():
    assert pareto_front([1, 2, 3, 2, 1], [5, 3, 3, 4, 5]) == [True, True, False, False, True]


def test_a_ranking_pairs_each_point_with_the_first():
    runs = {"broken": None, "fast": results(90, latency=1), "good": results(10, latency=2)}
    runs["slow"] = results(11, latency=3)
    ranking = rank([Entry(name, {"k": name}, run, "a.log") for name, run in runs.items()], None)
    table = ranking.table.set_index("name")
    assert list(table.index) == ["good", "slow", "fast", "broken"]
    assert (ranking.criterion.name, ranking.cost) == ("top1", "latency_median_ms")
    assert table["behind"].tolist()[:3] == [0, 0.01, 0.8]
    assert table["pareto"].tolist()[:3] == [True, False, True]
    assert table.loc["broken"].dropna().to_dict() == {
        "k": "broken",
        "status": "failed",
        "log": "a.log",
    }
    text = ranking_text(ranking, markdown=True)
    assert "cannot tell the first from 1 of the others" in text
    assert text.endswith("`dvc exp apply good`")


def test_a_mean_of_samples_is_judged_by_students_interval():
    """The drops are 1, 2 and 3 dB: a mean of 2, and 4.3027 standard errors of 0.57735."""
    figures = {"fp32": np.float32([30, 20, 40]), "int8": np.float32([29, 18, 37])}
    outcomes = {name: Outcomes(3, name, {"psnr": each}) for name, each in figures.items()}
    rows = {name: {"psnr": float(each.mean()), "runtime": "cpu"} for name, each in figures.items()}
    rows = {name: row | {"output_error": 0.0} for name, row in rows.items()}
    (check,) = judged(Results("now", "a", Restoration.metrics, rows, {}, outcomes)).checks
    assert (check.value, check.low, check.high) == pytest.approx((2, -0.4842, 4.4842), abs=1e-3)
    assert (check.limit, check.verdict) == (0.3, "inconclusive")


@pytest.mark.parametrize(("samples", "lost"), [(100, 7), (500, 17), (1000, 25)])
def test_what_is_not_proven_is_judged_by_its_measured_drop(samples, lost):
    """FP32 has 75%, and 3% flip each way beside the net loss."""
    rows, flips = np.arange(samples), samples * 3 // 100
    right = {"fp32": rows < 0.75 * samples}
    right["int8"] = (rows >= lost + flips) & (rows < 0.75 * samples + flips)
    outcomes = {name: Outcomes(samples, name, {"top1": each}) for name, each in right.items()}
    figures = {
        name: {"top1": 100 * float(each.mean()), "runtime": "cpu"} for name, each in right.items()
    }
    run = replace(results(0), summary=figures, outcomes=outcomes)
    assert judged(run).exit_status == 0
    assert headline(judged(run, inconclusive="measured")).startswith(
        "Not proven, but by the measured figure it counts as a regression: INT8's top-1 drop "
        f"against FP32 is {100 * lost / samples:.2f} points (95% interval "
    )
    assert headline(judged(run)).endswith("and the limit is at most 0.75 points")


@pytest.mark.parametrize("key", ["least_share", "least_agreement", "least_int8_share"])
def test_a_fraction_is_no_percentage(key):
    with refused(f"compare.{key} is 0.99", "write 99;"):
        judged(results(0), **{key: 0.99})


def test_a_reference_near_chance_gets_no_verdict_on_its_drop():
    run = replace(results(0), faults=("It guesses.",), warnings=("Mind the gap.",))
    assert (judged(run).exit_status, judged(run).problems) == (2, ["It guesses."])
    assert "warning: Mind the gap." in as_markdown(judged(run), {})
    by_agreement = judged(run, least_share=None, least_agreement=99)
    assert (by_agreement.exit_status, "It guesses." in by_agreement.warnings()) == (0, True)


def test_a_new_infinity_fails_whatever_the_limits():
    assert "INT8's count of infinite values against FP32 is 8,677" in headline(
        judged(results(0, infinite=8677))
    )
    assert judged(results(0, infinite=1)).exit_status == 1


def test_what_was_not_compared_is_said():
    def unlabelled(name, model, error):
        errors = {"fp32": 0.0, "int8": error}
        rows = {key: {"output_error": each, "runtime": "cpu"} for key, each in errors.items()}
        outcomes = {key: Outcomes(9, model + key, {}) for key in rows}
        return Results(name, "a", Outputs.metrics, rows, {}, outcomes)

    before = unlabelled("main", "old", 0.0001)
    (said,) = judged(unlabelled("now", "old", 0.04), before, largest_output_error=0.1).warnings()
    assert "was 0.0001 in main, and is 0.04 now. That change is not judged" in said
    said = judged(unlabelled("now", "new", 0.04), before, largest_output_error=0.1).warnings()
    assert "FP32's outputs are not those in main" in said[0]
