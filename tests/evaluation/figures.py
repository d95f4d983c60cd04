"""The figures of runs that never took place."""

from dataclasses import replace

import numpy as np

from narrowgauge.evaluation.baseline import judge_against_baseline
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.outcomes import Outcomes
from narrowgauge.evaluation.results import Results
from narrowgauge.tasks.classification import Classification


def results(lost, samples=10_000, *, name="now", data="a", runtime="cpu", latency=None, **figures):
    """FP32 gets the first 80% right, and INT8 loses the first `lost` of those."""
    rows, summary, outcomes = np.arange(samples), {}, {}
    for precision, wrong in (("fp32", 0), ("int8", lost)):
        arrays = {"top1": (rows >= wrong) & (rows < 0.8 * samples), "agreement": rows >= wrong}
        outcomes[precision] = Outcomes(samples, f"{precision} {wrong}", arrays)
        summary[precision] = {key: 100 * float(array.mean()) for key, array in arrays.items()}
        summary[precision] |= {"runtime": runtime, "samples": samples, "graph_bytes": 10**6}
    summary["int8"] |= figures
    timed = {"latency_median_ms": latency, "batch": 8, "runtime": runtime, "device": "Orin"}
    return Results(
        name,
        data,
        Classification.metrics,
        summary,
        {precision: {**timed} for precision in summary} if latency else {},
        outcomes,
    )


def timed(run, speedups, timed_by="tensorrt", **keys):
    """The run with FP16, which loses nothing, and with these speed-ups and their intervals."""
    rows = {"fp32": (0.5, 0.5, 0.5), "fp16": (1.0, 1.0, 1.0), **speedups}
    engines = {
        name: dict(zip(("speedup", "speedup_low", "speedup_high"), row, strict=True))
        | {"latency_median_ms": 2 / row[0], "batch": 8, "runtime": f"{timed_by} 1.0"}
        | {"device": "Orin", "timed_by": timed_by, **keys}
        for name, row in rows.items()
    }
    return replace(with_fp16(run), engines=engines)


def with_fp16(run):
    def added(rows):
        return {"fp32": rows["fp32"], "fp16": rows["fp32"], **rows}

    return replace(run, summary=added(run.summary), outcomes=added(run.outcomes))


def judged(run, baseline=None, **limits):
    judgement = Judgement(Limits(**limits))
    if judgement.is_whole(run):
        judgement.against_fp32(run)
        judgement.note_speed(run, baseline)
        if baseline:
            judge_against_baseline(judgement, baseline, run)
    return judgement
