"""`narrowgauge score`: an engine of the user's own, on the project's evaluation set."""

import logging
from pathlib import Path
from typing import Any

from narrowgauge.commands.current import bring_up_to_date, configuration
from narrowgauge.common.files import existing
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import instantiate
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import run_engine
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth

log = logging.getLogger(__name__)


def score_engine(path: Path, output: str | None) -> dict[str, Any]:
    current = configuration()
    backend = current.sections["backend"].target
    model = current.sections["model"].shared
    folder = paths.BATCHES / "evaluation"
    with backend.load(existing(path, "ENGINE")):
        pass  # before the long part, in case it cannot be loaded
    bring_up_to_date(f"evaluate@{REFERENCE}")
    task = instantiate("task", current.task_settings())
    facts = GraphFacts.of(load_graph(paths.graph(REFERENCE)))
    decoding = Decoding(task, output or model.output, current.labelling(), facts)
    with backend.load(path) as engine:
        found = run_engine(engine, backend.describe(), folder, decoding, "scoring")
    reference = Predictions.load(paths.predictions(REFERENCE))
    scorer = Scorer(task, reference, Truth(Manifest.load(folder), model.label_offset))
    for warning in (*scorer.faults(), *scorer.warnings()):
        log.warning("%s", warning)
    return {
        **scorer.score(found).summary,
        **found.measured,
        "engine_bytes": path.stat().st_size,
        "runtime": found.runtime,
        "reference_runtime": reference.runtime,
    }
