"""`narrowgauge score`: an engine of the user's own, on the project's evaluation set."""

from pathlib import Path
from typing import Any

from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Task
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import run_engine
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.common.files import existing
from narrowgauge.configuration import paths
from narrowgauge.commands.current import bring_up_to_date, configuration


def score_engine(path: Path, output: str | None) -> dict[str, Any]:
    sections, folder = configuration().sections, paths.BATCHES / "evaluation"
    backend, model = sections["backend"].target, sections["model"].shared
    with backend.load(existing(path, "ENGINE")):
        pass  # before the long part, in case it cannot be loaded
    bring_up_to_date("evaluate@fp32")
    task = Task(output or model.output, sections["detection"].shared)
    with backend.load(path) as engine:
        found = run_engine(engine, backend.describe(), folder, task, "scoring")
    reference = Predictions.load(paths.predictions("fp32"))
    return {
        **Scorer(reference, Manifest.load(folder), model.label_offset).score(found).metrics,
        **found.measured,
        "engine_bytes": path.stat().st_size,
        "runtime": found.runtime,
        "reference_runtime": reference.runtime,
    }
