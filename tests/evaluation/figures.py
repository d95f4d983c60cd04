"""The figures of runs that never took place."""

import numpy as np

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
    timed = {"latency_median_ms": latency, "batch": 8, "runtime": runtime}
    return Results(
        name,
        data,
        Classification.metrics,
        summary,
        dict.fromkeys(summary, timed) if latency else {},
        outcomes,
    )


def judged(run, baseline=None, **limits):
    judgement = Judgement(Limits(**limits))
    if judgement.is_whole(run):
        judgement.against_fp32(run)
        if baseline:
            judgement.against_baseline(baseline, run)
    return judgement
