"""The error of a quantised graph on the samples that `narrowgauge quantize` held back."""

from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.output_errors import UNREAD_ERRORS
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.runs import run_graph
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.set_checks import overlap_warnings, shared_samples, skip_warnings
from narrowgauge.evaluation.tables import shown_table
from narrowgauge.evaluation.task import Truth
from narrowgauge.lint.text import as_terminal
from narrowgauge.pipeline.results.cost_estimate import CostEstimate
from narrowgauge.pipeline.results.scored_run import recipe_advice
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.pipeline.stages.report import ReportSettings
from narrowgauge.report.answers import meanings


def held_back_text(
    settings: ReportSettings,
    reading: DecodingSettings,
    *precisions: str,
    origin: str = "that were held back",
) -> str:
    """The last of the precisions is the quantised one."""
    folder = paths.BATCHES / "evaluation"
    held = Manifest.load(folder)
    calibration = Manifest.load(paths.BATCHES / "calibration")
    decoding = reading.decoding()
    graphs = {name: load_graph(paths.graph(name)) for name in (REFERENCE, *precisions)}
    found = {
        name: run_graph(graph, folder, decoding, f"evaluating {name}")
        for name, graph in graphs.items()
    }
    scorer = Scorer(decoding.task, found[REFERENCE], Truth(held, settings.label_offset))
    runs = {name: scorer.score(each) for name, each in found.items()}
    results = Results(
        name="this run",
        data_hash=scorer.truth.identity[0],
        metrics=scorer.task.metrics,
        summary={
            name: run.summary | {"graph_bytes": paths.graph(name).stat().st_size}
            for name, run in runs.items()
        },
        engines={},
        outcomes={name: scorer.outcomes(run) for name, run in runs.items()},
    )
    estimate = CostEstimate()
    estimate.add(precisions[-1], graphs[precisions[-1]], settings.linted_as, settings.batch)
    advice = recipe_advice()
    warnings = [
        *overlap_warnings(shared_samples(calibration, held)),
        *skip_warnings(calibration, held),
        *scorer.warnings(),
        *scorer.faults(),
        *estimate.warnings,
        *(f"No figure covers the output {name!r}." for name in scorer.unmeasured()),
        *([advice.sentence()] if advice else []),
    ]
    table = shown_table(results)
    terms = meanings(results, [str(heading) for heading in table.columns[1:]])
    parts = [
        *map(as_terminal, estimate.verdicts.values()),
        f"On {results.samples:,} images {origin}, run by {found[REFERENCE].runtime}:",
        table.to_string(index=False),
        "\n".join(
            f"{name.upper()}'s relative error in the output {output!r} is {error:.2g}."
            for name in precisions
            for output, error in runs[name].summary.get(UNREAD_ERRORS, {}).items()
        ),
        "\n".join(f"{term}: {meaning}." for term, meaning in terms.items()),
        "\n".join(f"warning: {warning}" for warning in warnings),
    ]
    return "\n\n".join(filter(None, parts))
