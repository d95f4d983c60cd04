"""The INT8 benchmark's results as Markdown, between their markers in a page."""

import re
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

LEGAL_PEERS = {
    "ort:MinMax": "ONNX Runtime, MinMax",
    "ort:Percentile": "ONNX Runtime, Percentile",
    "modelopt:entropy": "Model Optimizer, entropy",
}
COMPARED = {
    **LEGAL_PEERS,
    "nncf": "NNCF",
    "ours:mse": "narrowgauge `mse`",
    "ours:auto": "**narrowgauge `auto`**",
}
OTHER_GRAPHS = {
    "ours:auto,rtx": "`auto` for `tensorrt_rtx`",
    "ours:auto,stored,extra_nodes": "`auto` with `extra_nodes`",
}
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
        if any(rows):
            lines.append(line(label, [(r.get("failed") or cell(r)) if r else "" for r in rows]))
    return lines


def in_group(results: Mapping, group: str) -> dict:
    return {name: result for name, result in results.items() if result["group"] == group}


def kl_ratio(rows: Mapping) -> float:
    best = min(rows[name]["kl"] for name in LEGAL_PEERS if "kl" in rows[name])
    return rows["ours:auto"]["kl"] / best


def estimated_cost(row: dict) -> str:
    lint = row["lint"]
    if lint["breaks_rules"]:
        return "breaks rules"
    return f"{lint['bytes']:.2f}, {lint['kernels']:.2f}, {lint['findings']}"


def accuracy(results: Mapping) -> list[str]:
    def cell(row: dict) -> str:
        return f"{row['top1']:.1f}, {row['agreement']:.1f}, {row['kl']:.3g}"

    classifiers = in_group(results, "classifier")
    each = classifiers.values()
    ratios = [kl_ratio(result["rows"]) for result in each]
    runtimes = ", ".join(sorted({result["runtime"] for result in each}))
    counts = [f"{result['calibration']}, {result['evaluation']}" for result in each]
    return [
        *table(classifiers, {"fp32": "FP32", **COMPARED, **OTHER_GRAPHS}, cell),
        line("`auto`'s KL over the best legal peer's", [f"{ratio:.2f}" for ratio in ratios]),
        line("Images: calibration, evaluation", counts),
        "",
        f"Scored by {runtimes}. The geometric mean of the KL ratio is "
        f"{statistics.geometric_mean(ratios):.2f}.",
    ]


def error_and_cost(results: Mapping) -> list[str]:
    def cell(row: dict) -> str:
        return f"{row['kl']:.3g}; {estimated_cost(row)}"

    return table(in_group(results, "classifier"), COMPARED | OTHER_GRAPHS, cell)


def other_models(results: Mapping) -> list[str]:
    def cell(row: dict) -> str:
        return f"{row['relative_error']:.3g}; {estimated_cost(row)}"

    return table(in_group(results, "other"), COMPARED | OTHER_GRAPHS, cell)


def rtx_plan(results: Mapping) -> list[str]:
    def cell(row: dict) -> str:
        if not (plan := row.get("rtx")):
            return "refused"
        sizes = (plan[key] for key in ("mb_at_best", "mb_listed", "engine_mb"))
        return ", ".join([str(plan["kernels"]), *(f"{size:.{int(size < 100)}f}" for size in sizes)])

    labels = {"fp16": "FP16", **COMPARED, **OTHER_GRAPHS}
    classifiers, others = (in_group(results, group) for group in ("classifier", "other"))
    return [*table(classifiers, labels, cell), "", *table(others, labels, cell)]


def ablation(results: Mapping) -> list[str]:
    ablated = {n: r for n, r in results.items() if any(",-" in tool for tool in r["rows"])}
    tools = [tool for result in ablated.values() for tool in result["rows"] if ",-" in tool]
    labels = {tool: f"without `{'` and `'.join(tool.split(',-')[1:])}`" for tool in tools}
    labels = {"ours:auto": "`auto`", **labels, "ours:mse": "`mse`"}
    return table(ablated, labels, lambda row: f"{row['kl']:.3g}")


def time_and_memory(results: Mapping) -> list[str]:
    def cell(row: dict) -> str:
        return f"{row['seconds']:.1f}, {row['peak_gib']:.2f}"

    classifiers, others = (in_group(results, group) for group in ("classifier", "other"))
    return [*table(classifiers, COMPARED | TIMED, cell), "", *table(others, COMPARED, cell)]


def write_tables(results: Mapping, page: Path) -> None:
    text = page.read_text()
    for make in (accuracy, error_and_cost, other_models, rtx_plan, ablation, time_and_memory):
        start, end = f"<!-- {make.__name__} -->\n", f"<!-- end of {make.__name__} -->"
        before, _, after = re.split(f"{start}|{end}", text)
        text = before + start + "\n".join(make(results)) + "\n\n" + end + after
    page.write_text(text)
