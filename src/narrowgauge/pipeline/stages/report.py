from typing import Any

from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation import checks
from narrowgauge.evaluation.engines import int8_share, precisions_table
from narrowgauge.evaluation.gate import Judgement, Limits, Results
from narrowgauge.evaluation.layer_table import read_layers
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.tables import accuracy_table, class_table, csv_text
from narrowgauge.common.files import digest, replacing_folder, write_text
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.pipeline.cost_estimate import Estimate, estimate
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.pipeline.record import Record
from narrowgauge.configuration.schema import Settings
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.report.charts import worst_layers
from narrowgauge.report.thumbnails import Samples
from narrowgauge.report.page import Page
from narrowgauge.report.text import run_text


def _provenance(resolved: Settings, results: Results, calibration: Manifest) -> dict[str, str]:
    fp32 = results.summary["fp32"]
    calibration_hash = digest(paths.BATCHES / "calibration/manifest.json")
    return {
        "model": resolved["model_name"],
        **{f"{name}.onnx": f"sha256:{digest(paths.graph(name))}" for name in results.summary},
        "calibration": f"{len(calibration.names):,} samples, sha256:{calibration_hash}",
        "evaluation": f"{fp32['samples']:,} samples, sha256:{results.data_hash}",
        "tuned for": resolved["tuned_for"],
        "run by": fp32["runtime"],
        "built by": fp32.get("builder", "no engines"),
        **resolved["versions"],
    }


def run(resolved: Settings) -> None:
    folder, offset = paths.BATCHES / "evaluation", resolved["label_offset"]
    calibration, evaluation = Manifest.load(paths.BATCHES / "calibration"), Manifest.load(folder)
    predictions = {p: Predictions.load(paths.predictions(p)) for p in resolved["precisions"]}
    receipts = {precision: read_receipt(paths.ENGINES / precision) for precision in predictions}
    costs, scheme = read_receipt(paths.IMPORTED)["multiply_accumulates"], Scheme.load(paths.SCHEME)
    scorer = Scorer(predictions["fp32"], evaluation, offset)
    runs = {precision: (found, scorer.score(found)) for precision, found in predictions.items()}
    shared = checks.shared_samples(calibration, evaluation)
    estimated = Estimate()
    if "int8" in runs:
        int8 = load_graph(paths.graph("int8"))
        estimated = estimate(int8, resolved["tuned_for"], resolved["batch"])
    warnings = [
        *checks.overlap_warnings(shared),
        *checks.skip_warnings(calibration, evaluation),
        *scheme.warnings,
        *scorer.warnings(),
        *estimated.warnings,
    ]

    summary: dict[str, dict[str, Any]] = {}
    engines = {}
    for precision, (found, scored) in runs.items():
        summary[precision] = {
            **scored.metrics,
            "skipped": len(evaluation.skipped),
            "calibration_skipped": len(calibration.skipped),
            "calibration_overlap": len(shared),
            "graph_bytes": paths.graph(precision).stat().st_size,
            "runtime": found.runtime,
            **estimated.figures.get(precision, {}),
        }
        receipt = receipts[precision]
        warnings += [f"{precision} engine: {warning}" for warning in receipt["warnings"]]
        if receipt["engine"]:
            share = int8_share(receipt["precisions"], costs)
            summary[precision] |= {"int8_share": share, "builder": receipt["builder"]}
            size = {"engine_bytes": receipt["engine_bytes"], "runtime": receipt["builder"]}
            engines[precision] = {**found.measured, **size}
    outcomes = {precision: scored.outcomes for precision, (_, scored) in runs.items()}
    results = Results("this run", scorer.data_hash, summary, engines, outcomes)
    judgement = Judgement(Limits(**resolved["limits"]))
    judgement.against_fp32(results)
    judgement.note_speed(results)

    table, built = accuracy_table(summary, engines), precisions_table(receipts, costs)
    by_class = {(name, found.runtime): scored.classes for name, (found, scored) in runs.items()}
    ranked, provenance = read_layers(paths.LAYERS), _provenance(resolved, results, calibration)
    page = Page(
        judgement,
        table,
        warnings,
        estimated.verdict,
        runs,
        Samples(folder, evaluation, offset),
        resolved["thumbnails"],
        worst_layers(ranked, scheme, Statistics.load(paths.STATISTICS)) if "int8" in runs else [],
        ranked.set_index("layer").reindex(costs).dropna(how="all").reset_index(),
        built,
        provenance,
        resolved["settings"],
    ).html()
    text = f"{run_text(table, judgement, warnings)}\nThe report is {paths.REPORT / 'index.html'}."

    Record(results, provenance, resolved["settings"], resolved["params_hash"]).save()
    write_text(paths.METRICS / "table.csv", csv_text(table.reset_index()))
    write_text(paths.METRICS / "precisions.csv", csv_text(built))
    write_text(paths.METRICS / "classes.csv", csv_text(class_table(by_class, evaluation.classes)))
    with replacing_folder(paths.REPORT) as report:
        write_text(report / "summary.txt", text + "\n")
        write_text(report / "index.html", page)
    print(text)
