"""The INT8 benchmark's results as Markdown, between their markers in a page."""

import re
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

PEERS = {
    "ort:MinMax": "ONNX Runtime, MinMax",
    "ort:Percentile": "ONNX Runtime, Percentile",
    "modelopt:entropy": "Model Optimizer, entropy",
    "nncf": "NNCF",
}
OURS = {"ours:mse": "narrowgauge `mse`", "ours:auto": "**narrowgauge `auto`**"}
TIMED = {
    "ours:entropy": "narrowgauge `entropy`",
    "ours:entropy,stored": "`entropy` after `mse`",
    "ours:mse,x10": "`mse`, 10 times the samples",
    "ours:auto,x10": "`auto`, 10 times the samples",
}


def line(label: str, cells: list[str]) -> str:
    return "| " + " | ".join([label, *cells]) + " |"


def table(results: Mapping, labels: Mapping[str, str], cell: Callable[[dict], str]) -> list[str]:
    lines = [line("", list(results)), line("---", ["---"] * len(results))]
    for name, label in labels.items():
        rows = [result["rows"].get(name) for result in results.values()]
        lines.append(line(label, [(row.get("failed") or cell(row)) if row else "" for row in rows]))
    return lines


def kl_ratio(rows: Mapping) -> float:
    return rows["ours:auto"]["kl"] / min(rows[name]["kl"] for name in PEERS if "kl" in rows[name])


def development_models(results: Mapping) -> dict:
    return {name: result for name, result in results.items() if not result["held_out"]}


def accuracy(results: Mapping) -> list[str]:
    def cell(row: dict) -> str:
        return f"{row['top1']:.1f}, {row['agreement']:.1f}, {row['kl']:.3g}"

    each = results.values()
    developed = [kl_ratio(result["rows"]) for result in development_models(results).values()]
    runtimes = ", ".join(sorted({result["runtime"] for result in each}))
    return [
        *table(results, {"fp32": "FP32", **PEERS, **OURS}, cell),
        line("`auto`'s KL over the best peer's", [f"{kl_ratio(r['rows']):.2f}" for r in each]),
        line("`auto`'s layers in Int8", [r["rows"]["ours:auto"]["int8_layers"] for r in each]),
        line(
            "Images: calibration, evaluation",
            [f"{r['calibration']}, {r['evaluation']}" for r in each],
        ),
        "",
        f"Scored by {runtimes}. Over the {len(developed)} development models, the geometric mean "
        f"of the KL ratio is {statistics.geometric_mean(developed):.2f}.",
    ]


def ablation(results: Mapping) -> list[str]:
    developed = development_models(results)
    names = [name for result in developed.values() for name in result["rows"] if ",-" in name]
    labels = {name: f"without `{name.rpartition('-')[2]}`" for name in names}
    labels = {"ours:auto": "`auto`", **labels, "ours:mse": "`mse`"}
    return table(developed, labels, lambda row: f"{row['kl']:.3g}")


def cost(results: Mapping) -> list[str]:
    labels = {**PEERS, **OURS, **TIMED}
    return table(
        development_models(results),
        labels,
        lambda row: f"{row['seconds']:.1f}, {row['peak_gib']:.2f}",
    )


def write_tables(results: Mapping, page: Path) -> None:
    text = page.read_text()
    for make in (accuracy, ablation, cost):
        start, end = f"<!-- {make.__name__} -->\n", f"<!-- end of {make.__name__} -->"
        before, _, after = re.split(f"{start}|{end}", text)
        text = before + start + "\n".join(make(results)) + "\n\n" + end + after
    page.write_text(text)
