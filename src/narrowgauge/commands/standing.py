"""How the graphs that `export` writes stand with the gate: passed, failed, or not judged."""

from collections.abc import Sequence
from dataclasses import dataclass

from narrowgauge.commands.current import unmeasured, workspace_record
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.shipping import what_to_ship
from narrowgauge.pipeline.table import STAGES

_NOT_MEASURED = (
    "The accuracy of these graphs has not been measured. Run `dvc repro` in the project."
)


@dataclass(frozen=True)
class Standing:
    deployed: str  # the precision that DeepStream, Triton and Ultralytics get
    warnings: Sequence[str]  # the gravest first
    has_failed: bool = False  # whether the graph to deploy did, which the first warning then says
    assurance: str = ""


def _judged(limits: Limits) -> tuple[Judgement, bool] | None:
    """The gate's view of the project's figures, and whether the report is up to date too.

    The limits are among the report's settings, and to change one must not hide a failure.
    """
    try:
        record = workspace_record()
    except NarrowgaugeError:
        return None
    stale = set(unmeasured(record))
    is_stale = stale - {STAGES["report"].settings_path().as_posix()}
    if is_stale or record.is_edited or not record.made_from:
        return None
    judgement = Judgement(limits)
    judgement.against_fp32(record.results)
    return judgement, not stale


def standing_of(limits: Limits, exported: Sequence[str], deployed: str, is_asked: bool) -> Standing:
    """Unless `deployed` was asked for, it gives way to a precision that was timed as better."""
    judgement, is_fresh = _judged(limits) or (None, False)
    if judgement is None or judgement.run is None:
        return Standing(deployed, [_NOT_MEASURED])
    measured = [name for name in exported if name in judgement.run.outcomes]
    failures = {
        name: f"{name}.onnx FAILED the project's gate. {reason}"
        for name in sorted(measured, key=lambda name: name != deployed)
        if (reason := judgement.failure(name))
    }
    warnings = list(failures.values())
    has_failed = deployed in failures
    if not is_fresh:
        return Standing(deployed, warnings or [_NOT_MEASURED], has_failed)
    if deployed not in measured:
        warnings.append(
            f"The accuracy of {deployed}.onnx has not been measured. Add {deployed} to "
            "`precisions`, and run `dvc repro` in the project."
        )
    passed = [name for name in measured if name not in (*failures, REFERENCE)]
    assurance = f"The metrics for {', '.join(measured)} were measured on these very graphs."
    if obstacles := judgement.obstacles():
        warnings.append(" ".join(["The project's gate gave no verdict.", *obstacles]))
    elif passed:
        assurance += f" The project's gate lets {' and '.join(passed)} through."
    choice = what_to_ship(judgement)
    if choice.is_measured and choice.precision in measured and deployed in passed and not is_asked:
        deployed = choice.precision or deployed
        assurance += f" {choice.sentences()}"
    return Standing(deployed, warnings, has_failed, assurance)
