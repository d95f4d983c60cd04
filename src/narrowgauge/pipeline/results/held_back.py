"""The error of a quantised graph on the samples that `narrowgauge quantize` held back."""

from collections.abc import Mapping

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration.compose import Configuration
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.advice import Advice
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.output_errors import UNREAD_ERRORS
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.runs import run_graph
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.set_checks import overlap_warnings, shared_samples, skip_warnings
from narrowgauge.evaluation.tables import shown_table
from narrowgauge.evaluation.task import Truth
from narrowgauge.lint.text import as_terminal
from narrowgauge.pipeline.results.cost_estimate import CostEstimate
from narrowgauge.report.answers import meanings


def held_back_text(
    configuration: Configuration,
    decoding: Decoding,
    graphs: Mapping[str, ir.Model],
    calibration: Manifest,
    held: Manifest,
    advice: Advice | None,
    origin: str,
) -> str:
    """`graphs` is by precision, with the reference first and the quantised one last."""
    assert held.folder is not None
    sections = configuration.sections
    _, *precisions = graphs
    found = {
        name: run_graph(graph, held.folder, decoding, f"evaluating {name}")
        for name, graph in graphs.items()
    }
    truth = Truth(held, sections["model"].shared.label_offset)
    scorer = Scorer(decoding.task, found[REFERENCE], truth)
    runs = {name: scorer.score(each) for name, each in found.items()}
    results = Results(
        name="this run",
        data_hash=scorer.truth.identity[0],
        metrics=scorer.task.metrics,
        summary={name: run.summary for name, run in runs.items()},
        engines={},
        outcomes={name: scorer.outcomes(run) for name, run in runs.items()},
    )
    estimate = CostEstimate()
    linted_as = sections["tuned_for"].target.linted_as
    batch = BuildSettings.of(sections["backend"].target).opt_batch
    estimate.add(precisions[-1], graphs[precisions[-1]], linted_as, batch)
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
