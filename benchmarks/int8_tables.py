"""The INT8 benchmark's results as Markdown, between their markers in a page."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

ONNX_RUNTIME = {"ort:MinMax": "ORT MinMax", "ort:Percentile": "ORT Percentile"}
MODEL_OPTIMIZER = {
    "modelopt:max": "ModelOpt max",
    "modelopt:entropy": "ModelOpt entropy",
    "modelopt:max,products": "ModelOpt max, products only",
}
AUTO = {"ours:auto": "**`auto`**"}
FOR_RTX = {"ours:auto,rtx": "`auto` for RTX"}
COMPARED = {**ONNX_RUNTIME, **MODEL_OPTIMIZER, "nncf": "NNCF", "ours:mse": "`mse`", **AUTO}


def line(label: str, cells: list[str]) -> str:
    return "| " + " | ".join([label, *cells]) + " |"


def table(
    title: str, results: Mapping, labels: Mapping[str, str], cell: Callable[[dict], str]
) -> list[str]:
    lines = [line(title, list(results)), "|---" * (len(results) + 1) + "|"]
    for name, label in labels.items():
        rows = [result["rows"].get(name) for result in results.values()]
        if any(rows):
            lines.append(line(label, [(r.get("failed") or cell(r)) if r else "" for r in rows]))
    return [*lines, ""]


def error(row: dict) -> str:
    return f"{row['kl'] if 'kl' in row else row['output_error']:.3g}"


def planned_mb(row: dict) -> str:
    return f"{row['rtx']['mb_at_best']:.0f}" if row.get("rtx") else "refused"


def accuracy(results: Mapping) -> list[str]:
    return [
        *table("Changed, %", results, COMPARED, lambda row: f"{100 - row['agreement']:.1f}"),
        *table("Error", results, COMPARED | FOR_RTX, error),
    ]


def cost(results: Mapping) -> list[str]:
    labels = {tool: COMPARED[tool] for tool in ("modelopt:max", "modelopt:max,products")}
    labels |= AUTO | FOR_RTX
    return [
        *table("`lint`", results, labels, lambda row: f"{row['lint']['bytes']:.2f}"),
        *table("RTX's plan, MB", results, {"fp16": "FP16", **labels}, planned_mb),
    ]


def ablation(results: Mapping) -> list[str]:
    ablated = {n: r for n, r in results.items() if any(",-" in tool for tool in r["rows"])}
    tools = [tool for result in ablated.values() for tool in result["rows"] if ",-" in tool]
    labels = {tool: f"without `{'` and `'.join(tool.split(',-')[1:])}`" for tool in tools}
    labels |= {"ours:auto,stored,extra_nodes": "with `extra_nodes`"}
    return table("KL", ablated, AUTO | labels, error)


def time_and_memory(results: Mapping) -> list[str]:
    labels = COMPARED | {"ours:auto,x10": "`auto`, 10x samples"}
    return [
        *table("Seconds", results, labels, lambda row: f"{row['seconds']:.1f}"),
        *table("GiB", results, labels, lambda row: f"{row['peak_gib']:.2f}"),
    ]


def replace_block(page: Path, name: str, lines: list[str]) -> None:
    """Put these lines between the page's two markers of that name."""
    start, end = f"<!--{name}-->\n", f"<!--/{name}-->"
    before, _, after = re.split(f"{start}|{end}", page.read_text())
    page.write_text(before + start + "\n".join(lines) + "\n" + end + after)


def write_tables(results: Mapping, page: Path) -> None:
    for make in (accuracy, cost, ablation, time_and_memory):
        replace_block(page, make.__name__, make(results))
