"""`narrowgauge compare`: the workspace against a revision, and each precision against FP32."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from narrowgauge.commands import git
from narrowgauge.commands.current import (
    configuration,
    require_fresh_stages,
    unmeasured,
    workspace_record,
)
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.secrets import without_secrets
from narrowgauge.configuration import paths
from narrowgauge.configuration.params import parse_params
from narrowgauge.configuration.provenance import flat_settings, params_hash
from narrowgauge.evaluation.baseline import judge_against_baseline
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.pipeline.results.record import Record
from narrowgauge.report.text import ChangedSettings


def _baseline(revision: str) -> Record:
    if (commit := git.commit_of(revision)) is None:
        advice = "Fetch it, or correct its name."
        if git.is_shallow():
            advice += " This clone is shallow; in GitHub Actions, set `fetch-depth: 0`."
        raise NarrowgaugeError(
            f"The baseline is missing: {revision} is no git revision or DVC experiment here. "
            f"{advice}"
        )
    remedy = "Run `dvc repro` there and commit metrics/, or compare with --no-baseline."
    record = Record.load(f"the baseline {revision}", partial(git.file_at, commit), remedy)
    params = (git.file_at(commit, paths.PARAMS) or b"").decode("utf-8-sig", "replace")
    parsed = parse_params(params, f"{paths.PARAMS} in {revision}")
    if record.params_hash not in (params_hash(parsed), params_hash(parsed, with_workers=True)):
        raise NarrowgaugeError(
            f"The baseline is stale: the metrics in {revision} are not those of its own "
            f"{paths.PARAMS}. {remedy}"
        )
    return record.named(commit[:8] if commit.startswith(revision) else revision)


def _require_as_measured(record: Record) -> None:
    remedy = "Run `dvc repro --force --single-item report`."
    if changed := unmeasured(record):
        raise NarrowgaugeError(
            f"The metrics are stale: they were measured with another {', '.join(changed)}. {remedy}"
        )
    if record.is_edited:
        raise NarrowgaugeError(f"The figures in {paths.METRICS}/ were edited. {remedy}")


def compare(revision: str | None) -> tuple[Judgement, ChangedSettings]:
    """What stands in the way is among the judgement's problems; the rest is still judged."""
    judgement = Judgement(Limits())
    changes = {}

    @contextmanager
    def noting_problems() -> Iterator[None]:
        try:
            yield
        except (NarrowgaugeError, OSError) as error:
            judgement.problems.append(without_secrets(str(error)))

    ours = baseline = None
    with noting_problems():
        current = configuration()
        judgement.limits = current.sections["compare"].shared
        if revision is not None:
            with noting_problems():
                baseline = _baseline(revision)
                # An earlier release may have recorded a kind of secret that it did not know.
                before = without_secrets(baseline.settings)
                now = flat_settings(current)
                pairs = {key: (before.get(key), now.get(key)) for key in {**now, **before}}
                changes = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
        is_whole = False
        with noting_problems():
            record = workspace_record()
            is_whole = judgement.is_whole(record.results)
        require_fresh_stages(current)
        if is_whole:
            _require_as_measured(record)
            ours = record
    if ours:
        judgement.against_fp32(ours.results)
        judgement.note_speed(ours.results, baseline.results if baseline else None)
    if baseline and judgement.is_whole(baseline.results) and ours:
        judge_against_baseline(judgement, baseline.results, ours.results)
    if revision is None:
        judgement.remarks.append(
            "No baseline was compared; each precision was only set against FP32."
        )
    return judgement, changes
