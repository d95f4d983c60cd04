import json
from dataclasses import replace

import numpy as np
import pytest
from evaluation.figures import judged, results
from helpers import refused

from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.outcomes import Outcomes
from narrowgauge.evaluation.output_errors import UNREAD_ERRORS
from narrowgauge.evaluation.ranking import Entry, pareto_front, rank
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.tables import shown_table
from narrowgauge.report.answers import limit_origin
from narrowgauge.report.ranking_text import ranking_text
from narrowgauge.report.text import as_json, as_markdown, as_terminal, headline, run_text
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.restoration import Restoration


@pytest.mark.parametrize(
    ("lost", "samples", "limits", "verdict", "status"),
    [
        (50, 10_000, {}, "pass", 0),  # 99% of 80 points allows a drop of 0.8
        (80, 10_000, {}, "inconclusive", 0),
        (80, 10_000, {"inconclusive": "fail"}, "inconclusive", 1),
        (81, 10_000, {}, "inconclusive", 1),
        (81, 10_000, {"inconclusive": "pass"}, "inconclusive", 0),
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
    assert headline(judgement).startswith(("Pass", "Fail", "No verdict")[status])
    assert bool(judgement.failure("int8")) == (status == 1)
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
    def in_a_graph(run):
        rows = {name: row | {"timed_with": "cuda_graph"} for name, row in run.engines.items()}
        return replace(run, engines=rows)

    before, after = results(0, name="main", latency=2), in_a_graph(results(0, latency=1))
    assert rank([Entry(run.name, {}, run, "") for run in (before, after)], None).cost == "graph_mb"
    judgement = judged(after, before, largest_slowdown=10)
    assert judgement.verdict == "error"
    assert "not recorded in main, and cuda_graph here" in judgement.problems[0]
    assert judged(after, in_a_graph(before), largest_slowdown=10).verdict == "pass"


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
        ({}, {"largest_slowdown": 5}, "largest_slowdown needs a measured time"),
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
    assert judged(run, inconclusive="pass").exit_status == 0
    drop = 100 * lost / samples
    assert headline(judged(run)).startswith(
        f"Fail, though not proven: INT8's top-1 falls from 75.00 in FP32 to {75 - drop:.2f}, "
        f"which is {drop:.2f} points worse (95% interval "
    )
    assert headline(judged(run)).endswith("and the limit is 0.75 points worse.")


@pytest.mark.parametrize("key", ["least_share", "least_agreement", "least_int8_share"])
def test_a_fraction_is_no_percentage(key):
    with refused(f"compare.{key} is 0.99", "write 99;"):
        judged(results(0), **{key: 0.99})


def test_a_reference_near_chance_gets_no_verdict_on_its_drop():
    run = replace(results(0), faults=("It guesses.",), warnings=("Mind the gap.",))
    assert (judged(run).exit_status, judged(run).problems) == (2, ["It guesses."])
    assert judged(run, run).checks == []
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


def two_figures(before, after, *, higher_is_better):
    """A user's metric, on which every sample has the same figure."""
    metric = Metric("own", "score", "", higher_is_better=higher_is_better, pairing="mean")
    figures = {"fp32": before, "int8": after}
    sign = 1 if higher_is_better else -1
    rows = {
        name: {"own": each, "drop": sign * (before - each), "runtime": "cpu"}
        for name, each in figures.items()
    }
    outcomes = {name: Outcomes(4, name, {"own": np.full(4, x)}) for name, x in figures.items()}
    return Results("now", "a", (metric,), rows, {}, outcomes)


@pytest.mark.parametrize(
    ("before", "after", "higher_is_better", "said", "change", "limit", "origin"),
    [
        (2, 2.5, False, "Fail: INT8's score rises", "+0.50", "at most +0.02", "2.00 to 2.02"),
        (2, 1.5, False, "Pass: INT8's score falls", "-0.50", "at most +0.02", "2.00 to 2.02"),
        (2, 1.5, True, "Fail: INT8's score falls", "-0.50", "at least -0.02", "2.00 to 1.98"),
        (2, 2.5, True, "Pass: INT8's score rises", "+0.50", "at least -0.02", "2.00 to 1.98"),
        (-2, -2.01, True, "Pass: INT8's score falls", "-0.01", "at least -0.02", "-2.00 to -2.02"),
    ],
)
def test_a_change_is_told_in_the_metrics_own_direction(
    before, after, higher_is_better, said, change, limit, origin
):
    run = two_figures(before, after, higher_is_better=higher_is_better)
    judgement = judged(run)
    standing = "better" if (after > before) == higher_is_better else "worse"
    assert headline(judgement) == (
        f"{said} from {before:.2f} in FP32 to {after:.2f}, which is {change[1:]} {standing}, and "
        "the limit is 0.02 worse."
    )
    assert f"| score change | {change} |  |  | {limit} |" in as_markdown(judgement, {})
    assert shown_table(run)["score change"].tolist() == ["0.00", change]
    verb = "fall" if higher_is_better else "rise"
    assert limit_origin(judgement).endswith(f"score may {verb} by 1%, from {origin}.")


def test_a_limit_is_not_rounded_to_nothing():
    judgement = judged(two_figures(0.003, 0.00301, higher_is_better=False))
    assert judgement.exit_status == 0
    assert headline(judgement).endswith("which is 1e-05 worse, and the limit is 3e-05 worse.")


@pytest.mark.parametrize(
    "run",
    [
        results(0),
        results(81),
        results(500),
        results(0, kl=float("nan")),
        replace(results(0), faults=("It guesses.",), unmeasured=("tracks",)),
    ],
)
def test_the_pipeline_ends_as_compare_does(run):
    of_the_pipeline = Judgement(Limits())
    of_the_pipeline.against_fp32(run)
    ending = as_terminal(judged(run), {}).split("\n\n")[-1]
    assert run_text(run, "task", of_the_pipeline).endswith(f"\n{ending}")


@pytest.mark.parametrize(
    ("error", "limits", "status"),
    [(0.05, {}, 0), (1.0, {}, 1), (0.05, {"largest_output_error": 0.01}, 1)],
)
def test_an_output_that_the_task_does_not_read_is_judged_and_named(error, limits, status):
    run = results(0, output_error=0.0, **{UNREAD_ERRORS: {"masks": error}})
    judgement = judged(replace(run, unmeasured=("tracks", "ids")), **limits)
    assert judgement.exit_status == status
    assert f"error in the output masks against FP32 is {error:g}," in headline(judgement)
    for text in (as_terminal(judgement, {}), as_markdown(judgement, {})):
        assert "does not score the output masks" in text
        assert "No figure covers the outputs tracks, ids." in text
