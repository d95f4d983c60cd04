"""The gate's view of one model's predictions, outside a project's run."""

from dataclasses import replace

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.scoring import Scorer


def judged_alone(
    limits: Limits, scorer: Scorer, reference: Predictions, name: str, found: Predictions
) -> Judgement:
    """By the limits on accuracy. The others are about the project's own graphs."""
    scored = {REFERENCE: scorer.score(reference), name: scorer.score(found)}
    results = Results(
        name=f"this {name}",
        data_hash=scorer.truth.identity[0],
        metrics=scorer.task.metrics,
        summary={n: {**s.summary, "runtime": s.predictions.runtime} for n, s in scored.items()},
        engines={},
        outcomes={key: scorer.outcomes(each) for key, each in scored.items()},
        warnings=tuple(scorer.warnings()),
        faults=tuple(scorer.faults()),
        unmeasured=tuple(scorer.unmeasured(found)),
    )
    judgement = Judgement(
        replace(limits, least_int8_share=None, least_fp8_share=None, least_speedup=None)
    )
    judgement.against_fp32(results)
    return judgement
