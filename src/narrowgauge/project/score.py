"""`narrowgauge score`: an engine of the user's own, on the project's evaluation set."""

from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.data.manifest import Manifest
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.evaluation.checks import require_settled_labels
from narrowgauge.evaluation.metrics import classification_metrics
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import run_engine
from narrowgauge.files import existing
from narrowgauge.project import paths
from narrowgauge.project.current import bring_up_to_date, configuration


def score_engine(path: Path, output: str | None) -> dict[str, Any]:
    sections, folder = configuration().sections, paths.BATCHES / "evaluation"
    backend, model = sections["backend"].target, sections["model"].shared
    with backend.load(existing(path, "ENGINE")):
        pass  # before the long part, in case it cannot be loaded
    bring_up_to_date("evaluate@fp32")
    with backend.load(path) as engine:
        found = run_engine(engine, backend.describe(), folder, output or model.output, "scoring")
    reference, manifest = Predictions.load(paths.predictions("fp32")), Manifest.load(folder)
    if found.scores.shape != reference.scores.shape:
        raise NarrowgaugeError(
            f"{path} gives {found.scores.shape[1]} scores, and the project's model "
            f"{reference.scores.shape[1]}. Score it in its own model's project."
        )
    require_settled_labels(manifest, found.scores.shape[1], model.label_offset)
    targets = None if manifest.labels is None else np.array(manifest.labels) + model.label_offset
    return {
        **classification_metrics(reference.scores, found.scores, targets),
        "samples": len(found.scores),
        **found.measured,
        "engine_bytes": path.stat().st_size,
        "runtime": found.runtime,
        "reference_runtime": reference.runtime,
    }
