import numpy as np

from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation import checks
from narrowgauge.evaluation.engines import int8_share, precisions_csv
from narrowgauge.evaluation.metrics import classification_metrics
from narrowgauge.evaluation.predictions import Predictions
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
    reference, offset = predictions["fp32"].scores, resolved["label_offset"]
    labels = None if evaluation.labels is None else np.array(evaluation.labels)

    shared = checks.shared_samples(calibration, evaluation)
    warnings = checks.overlap_warnings(shared) + checks.skip_warnings(calibration, evaluation)
    warnings += Scheme.load(paths.SCHEME).warnings
    if labels is not None:
        checks.require_settled_labels(evaluation, reference.shape[1], offset)
        warnings += checks.label_warnings(reference, labels, offset)

    summary = {
        precision: {
            **classification_metrics(
                reference, each.scores, None if labels is None else labels + offset
            ),
            "samples": len(each.scores),
            "skipped": len(evaluation.skipped),
            "calibration_skipped": len(calibration.skipped),
            "calibration_overlap": len(shared),
            "graph_bytes": paths.graph(precision).stat().st_size,
            "runtime": each.runtime,
        }
        for precision, each in predictions.items()
    }
    costs = read_receipt(paths.IMPORTED)["multiply_accumulates"]
    receipts = {precision: read_receipt(paths.ENGINES / precision) for precision in predictions}
    engines: dict[str, Settings] = {}
    for precision, receipt in receipts.items():
        warnings += [f"{precision} engine: {warning}" for warning in receipt["warnings"]]
        if receipt["engine"]:
            share = int8_share(receipt["precisions"], costs)
            summary[precision] |= {"int8_share": share, "builder": receipt["builder"]}
            size = {"engine_bytes": receipt["engine_bytes"], "runtime": receipt["builder"]}
            engines[precision] = {**predictions[precision].measured, **size}
    table = accuracy_table(summary, engines)
    classes = reference.argmax(axis=1) - offset if labels is None else labels
    text = "\n".join([table_text(table), *(f"warning: {warning}" for warning in warnings)])

    write_json(paths.METRICS / "summary.json", summary)
    write_text(paths.METRICS / "table.csv", table.to_csv(lineterminator="\n"))
    write_json(paths.METRICS / "engines.json", engines)
    write_text(paths.METRICS / "precisions.csv", precisions_csv(receipts, costs))
    by_class = class_table(predictions, classes, offset)
    write_text(paths.METRICS / "classes.csv", by_class.to_csv(lineterminator="\n"))
    with replacing_folder(paths.REPORT) as folder:
        write_text(folder / "summary.txt", text + "\n")
    print(text)
