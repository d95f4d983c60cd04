"""A sweep from start to end: check, run what is not yet recorded, and rank."""

import logging
from collections.abc import Sequence
from functools import partial

from dvc.exceptions import DvcException
from dvc.repo import Repo

from narrowgauge.commands import git
from narrowgauge.commands.current import require_project
from narrowgauge.commands.sweep.executors import Executor, log_of
from narrowgauge.commands.sweep.experiment import Workspace, dvc_settings
from narrowgauge.commands.sweep.points import Point, checked_points, slug
from narrowgauge.commands.sweep.results import save_results
from narrowgauge.commands.sweep.scratch import clear_abandoned
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import unknown
from narrowgauge.configuration.template import require_upgraded
from narrowgauge.evaluation.ranking import Entry, rank
from narrowgauge.pipeline.results.record import Record
from narrowgauge.report.ranking_text import ranking_text

log = logging.getLogger(__name__)


def _is_recorded(point: Point) -> bool:
    return point.name in git.experiments()


def _entry(point: Point, commit: str | None) -> Entry:
    results = None
    if commit:
        remedy = f"Run `dvc exp remove {point.name}`, and sweep again."
        results = Record.load(point.name, partial(git.file_at, commit), remedy).results
    return Entry(point.name, point.varied, results, str(log_of(point)))


def _fetch_outputs(workspace: Workspace, commits: list[str]) -> None:
    """Fetch the points' outputs, since `dvc exp apply` takes them from the local cache only."""
    # From a commit's own settings, DVC does not find a remote with a relative path.
    settings = dvc_settings(workspace.folder)
    try:
        with Repo() as repository:
            repository.fetch([str(paths.PIPELINE)], revs=commits, workspace=False, config=settings)
    except DvcException as error:
        log.warning("The outputs stay on the remote (%s). Run `dvc pull` after applying.", error)


def sweep(overrides: Sequence[str], executor: Executor, rank_by: str | None) -> bool:
    """Print the ranking, and say whether every point succeeded."""
    require_project()
    require_upgraded()
    clear_abandoned(paths.SCRATCH)
    workspace = Workspace.snapshot()
    if executor.through_remote and "remote" not in dvc_settings(workspace.folder)["core"]:
        raise NarrowgaugeError(
            "Jobs share their work through a DVC remote. Add one that every machine reaches: "
            "dvc remote add --default shared PATH_OR_URL"
        )
    points = checked_points(overrides, on_this_host=not executor.through_remote)
    metrics = frozenset.intersection(*(point.metrics for point in points))
    if rank_by is not None and rank_by not in metrics:
        raise NarrowgaugeError(unknown("a metric of every point", rank_by, metrics, "--rank-by "))
    recorded = git.experiments()
    waiting = [point for point in points if point.name not in recorded]
    log.info("%d points, of which %d are to run", len(points), len(waiting))
    try:
        for point in executor.run(workspace, waiting, _is_recorded):
            log.info("%s: %s", point.name, "done" if _is_recorded(point) else "failed")
    except KeyboardInterrupt:
        log.info("Interrupted. The same command runs the points that are left.")
        raise

    recorded = git.experiments()
    commits = [recorded[point.name] for point in points if point.name in recorded]
    if executor.through_remote and commits:
        _fetch_outputs(workspace, commits)
    ranking = rank([_entry(point, recorded.get(point.name)) for point in points], rank_by)
    target = paths.SWEEPS / slug(list(points[0].varied), list(overrides))
    save_results(ranking, target, with_plot=bool(commits))
    print(f"{ranking_text(ranking, markdown=False)}\n\nThe results are in {target}.")
    return len(commits) == len(points)
