"""The entry point of every script in `stages/`."""

import gc
import json
from importlib import import_module
from types import ModuleType

from narrowgauge.common.console import reporting
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.common.setting_types import PRECISIONS, SPLITS

# Each stage, with the items that it runs once for.
STAGES: dict[str, tuple[str, ...]] = {
    "configure": (),
    "fetch_dataset": (),
    "fetch_model": (),
    "import_model": (),
    "decode": SPLITS,
    "calibrate": (),
    "quantize": (),
    "rank_layers": (),
    "convert": (),
    "build": PRECISIONS,
    "evaluate": PRECISIONS,
    "report": (),
}


def stage_module(stage: str) -> str:
    return f"narrowgauge.pipeline.stages.{stage}"


def _import_for_good(name: str) -> ModuleType:
    """Imports stay until exit, and searching them for garbage slows every stage."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def run_stage(stage: str, *items: str) -> None:
    """Run one stage of the project in the current folder, and exit with a message if it fails.

    `decode` takes a split, and `build` and `evaluate` take a precision.
    """
    with reporting():
        if stage not in STAGES:
            raise NarrowgaugeError(f"There is no stage {stage!r}. Choose from {', '.join(STAGES)}.")
        if len(items) != bool(STAGES[stage]) or not set(items) <= set(STAGES[stage]):
            wanted = f"one of {', '.join(STAGES[stage])}" if STAGES[stage] else "no argument"
            raise NarrowgaugeError(f"The stage {stage} takes {wanted}, not {list(items)}.")
        paths.allow_own_classes()
        module = _import_for_good(stage_module(stage))
        if stage == "configure":
            module.run()
            return
        name = f"decode_{items[0]}" if stage == "decode" else stage
        resolved = paths.CONFIG / f"{name}.json"
        if not resolved.is_file():
            raise NarrowgaugeError(f"{resolved} is missing. Run `dvc repro` in the project.")
        module.run(json.loads(resolved.read_bytes()), *items)
