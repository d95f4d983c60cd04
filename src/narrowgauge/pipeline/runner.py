"""The entry point of every script in `stages/`."""

from importlib import import_module

from narrowgauge.common.console import reporting
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.pipeline.table import CONFIGURE, STAGES, Stage


def _checked_stage(name: str, items: tuple[str, ...]) -> Stage:
    if name not in STAGES:
        raise NarrowgaugeError(f"There is no stage {name!r}. Choose from {', '.join(STAGES)}.")
    stage = STAGES[name]
    allowed = [(item,) for item in stage.items] if stage.items else [()]
    if items not in allowed:
        wanted = f"one of {', '.join(stage.items)}" if stage.items else "no argument"
        raise NarrowgaugeError(f"The stage {name} takes {wanted}, not {list(items)}.")
    return stage


def run_stage(stage: str, *items: str) -> None:
    """Run one stage of the project in the current folder, and exit with a message if it fails.

    `decode` takes a split, and `build` and `evaluate` take a precision.
    """
    with reporting():
        found = _checked_stage(stage, items)
        paths.allow_own_classes()
        run = import_module(found.module).run
        if found is CONFIGURE:
            run()
            return
        # Imported late, since an idle `dvc repro` runs only `configure`, which needs no pydantic.
        from narrowgauge.pipeline.freshness.checked_run import run_checked

        run_checked(found, items[0] if items else None, run)
