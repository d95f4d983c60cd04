"""Where points run: one by one in this process, or as submitit's jobs."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from narrowgauge.commands.sweep.experiment import Workspace, run_point
from narrowgauge.commands.sweep.points import Point
from narrowgauge.commands.sweep.scratch import clear_abandoned, node_scratch
from narrowgauge.common.console import reporting
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.extras import needing_extra
from narrowgauge.configuration import paths

log = logging.getLogger(__name__)
# submitit's own limits are 2 and 5 minutes.
_LOCAL_MINUTES = 30 * 24 * 60
_SLURM_MINUTES = 4 * 60


def log_of(point: Point) -> Path:
    return paths.SWEEPS / "logs" / f"{point.name}.log"


def _start_log(point: Point) -> Path:
    path = log_of(point).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"")
    log.info("%s: started, with its log in %s", point.name, log_of(point))
    return path


def _job(workspace: Workspace, point: Point, point_log: Path) -> None:
    """submitit ignores SIGTERM, so a cancelled job would run until killed, and leave its copy."""
    with reporting():
        run_point(workspace, point, point_log, through_remote=True)


@dataclass(frozen=True)
class Executor:
    kind: Literal["here", "local", "slurm"] = "here"
    jobs: int = 1
    sbatch: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.through_remote:
            with needing_extra("slurm", f"--executor {self.kind}"):
                import submitit  # noqa: F401 - to refuse before any point is checked

    @property
    def through_remote(self) -> bool:
        return self.kind != "here"

    def run(
        self, workspace: Workspace, points: Sequence[Point], succeeded: Callable[[Point], bool]
    ) -> Iterator[Point]:
        """Yield each point when it has ended, in whatever way."""
        if self.through_remote:
            yield from self._as_jobs(workspace, list(points), succeeded)
            return
        for point in points:
            run_point(workspace, point, _start_log(point), through_remote=False)
            yield point

    def _submit(self, workspace: Workspace, point: Point) -> Any:
        import submitit

        folder = (paths.SWEEPS / "jobs").absolute()
        executor: submitit.Executor
        try:
            if self.kind == "local":
                executor = submitit.LocalExecutor(folder)
                executor.update_parameters(timeout_min=_LOCAL_MINUTES)
            else:
                executor = submitit.SlurmExecutor(folder)
                own = {key.replace("-", "_"): value for key, value in self.sbatch.items()}
                executor.update_parameters(
                    job_name=point.name, time=_SLURM_MINUTES, additional_parameters=own
                )
            return executor.submit(_job, workspace, point, _start_log(point))
        except RuntimeError as error:
            raise NarrowgaugeError(
                f"The job could not be submitted: {str(error).strip()}\nRun this where `sbatch` "
                "works, and check the --slurm options."
            ) from error

    def _as_jobs(
        self, workspace: Workspace, waiting: list[Point], succeeded: Callable[[Point], bool]
    ) -> Iterator[Point]:
        running: list[tuple[Point, Any]] = []  # each with its job
        on_remote: set[str] = set()
        # Without accounting, it would repeat on stdout what `sacct` itself says at each poll.
        logging.getLogger("submitit").setLevel(logging.ERROR)
        try:
            while waiting or running:
                for point in list(waiting):
                    # A point waits for work that another is doing, and then pulls the result.
                    is_free = all(point.work & other.work <= on_remote for other, _ in running)
                    if is_free and len(running) < self.jobs:
                        running.append((point, self._submit(workspace, point)))
                        waiting.remove(point)
                time.sleep(0.5)
                for point, job in [each for each in running if each[1].done()]:
                    running.remove((point, job))
                    if succeeded(point):
                        on_remote |= point.work
                    elif error := job.exception():
                        with log_of(point).open("a") as file:
                            print(f"error: {error}", file=file)
                    yield point
        finally:
            for _, job in running:
                job.cancel(check=False)
            # submitit gives a local job only a second to clean up.
            clear_abandoned(node_scratch())
