"""How the graphs that `export` writes stand with the gate: passed, failed, or not judged."""

from collections.abc import Sequence
from dataclasses import dataclass

from narrowgauge.commands.current import unmeasured, workspace_record
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.pipeline.table import STAGES

_NOT_MEASURED = (
    "The accuracy of these graphs has not been measured. Run `dvc repro` in the project."
)


@dataclass(frozen=True)
class Standing:
    warnings: Sequence[str]  # the gravest first
    has_failed: bool = False  # whether the graph to deploy did, which the first warning then says
    assurance: str = ""


def standing_of(limits: Limits, exported: Sequence[str], deployed: str) -> Standing:
    try:
        record = workspace_record()
    except NarrowgaugeError:
        return Standing([_NOT_MEASURED])
    stale = set(unmeasured(record))
    results = record.results
    measured = [
        name
        for name in exported
        if name in results.outcomes and paths.graph(name).as_posix() in record.made_from
    ]
    judgement = Judgement(limits)
    # The limits are among the report's settings, and to change one must not hide a failure.
    is_stale = stale - {STAGES["report"].settings_path().as_posix()} or record.is_edited
    if is_stale or not measured or not judgement.is_whole(results):
        return Standing([_NOT_MEASURED])
    judgement.against_fp32(results)
    failures = {
        name: f"{name}.onnx FAILED the project's gate. {reason}"
        for name in sorted(measured, key=lambda name: name != deployed)
        if (reason := judgement.failure(name))
    }
    warnings = list(failures.values())
    if stale:
        return Standing(warnings or [_NOT_MEASURED], deployed in failures)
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
    return Standing(warnings, deployed in failures, assurance)
