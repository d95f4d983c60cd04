"""The page of a project's run, from its scores and from what the other stages wrote."""

from collections.abc import Mapping
from typing import Any

from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import first_images
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.layer_table import read_layers
from narrowgauge.pipeline.results.scored_run import ScoredRun
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.report.charts import worst_layers
from narrowgauge.report.frontier import frontier_plot, read_frontier
from narrowgauge.report.page import Page
from narrowgauge.report.remedies import Remedies


def page_html(
    scored: ScoredRun,
    judgement: Judgement,
    provenance: Mapping[str, str],
    settings: Mapping[str, Any],
    is_tuned: bool,
) -> str:
    ranked = read_layers(paths.LAYERS)
    worst = []
    if INT8.name in scored.runs:
        scheme = Scheme.load(paths.scheme(INT8.name))
        worst = worst_layers(ranked, scheme, Statistics.load(paths.STATISTICS))
    in_graph_order = ranked.set_index("layer").reindex(list(scored.layer_costs)).dropna(how="all")
    calibration = Manifest.load(paths.BATCHES / "calibration")
    evaluation = scored.truth.manifest
    came_quantised = paths.GIVEN_INT8.exists()
    remedies = Remedies(
        judgement=judgement,
        results=scored.results,
        ranked=ranked,
        settings=settings,
        calibration_samples=len(calibration.names),
        has_calibration_labels=calibration.labelling().kind != "nothing",
        came_quantised=came_quantised,
        is_tuned=is_tuned,
    )
    frontier = None
    if is_tuned and paths.FRONTIER.exists():
        frontier = frontier_plot(read_frontier(paths.FRONTIER), provenance.values())
    page = Page(
        frontier=frontier,
        remedies=[scored.recipe_advice] if scored.recipe_advice else remedies.all(),
        judgement=judgement,
        results=scored.results,
        lints=scored.estimate.verdicts,
        task=scored.task,
        truth=scored.truth,
        runs=scored.runs,
        images=first_images(evaluation) if evaluation.files else None,
        most_thumbnails=settings["report.thumbnails"],
        worst_layers=worst,
        planned=in_graph_order.reset_index(),
        built=scored.built,
        came_quantised=came_quantised,
        provenance=provenance,
        settings=settings,
    )
    return page.html()
