from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation import checks
from narrowgauge.evaluation.engines import int8_share, precisions_csv
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.tables import accuracy_table, class_table, table_text
from narrowgauge.files import replacing_folder, write_json, write_text
from narrowgauge.project import paths
from narrowgauge.project.receipts import read_receipt
from narrowgauge.project.schema import Settings
from narrowgauge.quantize.scheme import Scheme


def run(resolved: Settings) -> None:
    calibration = Manifest.load(paths.BATCHES / "calibration")
    evaluation = Manifest.load(paths.BATCHES / "evaluation")
    predictions = {p: Predictions.load(paths.predictions(p)) for p in resolved["precisions"]}
    receipts = {precision: read_receipt(paths.ENGINES / precision) for precision in predictions}
    costs = read_receipt(paths.IMPORTED)["multiply_accumulates"]
    scorer = Scorer(predictions["fp32"], evaluation, resolved["label_offset"])
    shared = checks.shared_samples(calibration, evaluation)
    warnings = [
        *checks.overlap_warnings(shared),
        *checks.skip_warnings(calibration, evaluation),
        *Scheme.load(paths.SCHEME).warnings,
        *scorer.warnings(),
    ]

    summary, engines, classes = {}, {}, {}
    for precision, found in predictions.items():
        metrics, classes[precision, found.runtime] = scorer.score(found)
        summary[precision] = {
            **metrics,
            "skipped": len(evaluation.skipped),
            "calibration_skipped": len(calibration.skipped),
            "calibration_overlap": len(shared),
            "graph_bytes": paths.graph(precision).stat().st_size,
            "runtime": found.runtime,
        }
        receipt = receipts[precision]
        warnings += [f"{precision} engine: {warning}" for warning in receipt["warnings"]]
        if receipt["engine"]:
            share = int8_share(receipt["precisions"], costs)
            summary[precision] |= {"int8_share": share, "builder": receipt["builder"]}
            size = {"engine_bytes": receipt["engine_bytes"], "runtime": receipt["builder"]}
            engines[precision] = {**found.measured, **size}
    table = accuracy_table(summary, engines)
    text = "\n".join([table_text(table), *(f"warning: {warning}" for warning in warnings)])

    write_json(paths.METRICS / "summary.json", summary)
    write_json(paths.METRICS / "engines.json", engines)
    write_text(paths.METRICS / "table.csv", table.to_csv(lineterminator="\n"))
    write_text(paths.METRICS / "precisions.csv", precisions_csv(receipts, costs))
    by_class = class_table(classes, evaluation.classes)
    write_text(paths.METRICS / "classes.csv", by_class.to_csv(index=False, lineterminator="\n"))
    with replacing_folder(paths.REPORT) as folder:
        write_text(folder / "summary.txt", text + "\n")
    print(text)
