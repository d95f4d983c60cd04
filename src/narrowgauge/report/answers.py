"""The sentences at the top of the page: whether to ship, and what a precision cost and gained."""

from collections.abc import Iterator

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results

_MEANINGS = {
    "top-1": "the share of samples whose best answer is right",
    "top-5": "the share whose right answer is among the five best",
    "mAP": "COCO's mean average precision: how well objects are found and placed",
    "mIoU": "how well each class's pixels overlap the true ones, on average",
    "rank-1": "the share of samples whose nearest other sample has the same identity",
    "PSNR": "how near the pictures are to their references. Higher is better",
    "cosine": "how alike the vectors are to FP32's. 1 is the same direction",
    "agreement": "the share of FP32's answers that stay the same",
    "KL": "how far the class probabilities move from FP32's. 0 is not at all",
    "output error": "how far the outputs move from FP32's. 0 is not at all",
    "INT8 %": "the share of the arithmetic that the engine does in INT8",
    "FP8 %": "the share of the arithmetic that the engine does in FP8",
}


def meanings(results: Results, headings: list[str]) -> dict[str, str]:
    """What the table's columns mean."""
    found = {term: text for term, text in _MEANINGS.items() if any(term in h for h in headings)}
    if (metric := results.metric) and metric.has_drop:
        unit = {"%": ", in percentage points", "": ""}.get(metric.unit, f", in {metric.unit}")
        found["drop"] = f"the {metric.title} that is lost against FP32{unit}. A minus is a gain"
    return found


def ship_answer(judgement: Judgement) -> str:
    """The verdict in a word or two."""
    words = {"pass": "Yes", "fail": "No", "inconclusive": "Not proven", "error": "Not known"}
    return words[judgement.verdict]


def limit_origin(judgement: Judgement, results: Results) -> str | None:
    """Where the limit of the deciding check comes from."""
    if judgement.verdict == "error":
        return None
    check = judgement.deciding_check()
    limits = judgement.limits
    if not check.measure.endswith(" drop"):
        return "The limit is one of your compare settings."
    if check.limit == limits.largest_drop:
        return "The limit is compare.largest_drop."
    metric = next(each for each in results.metrics if check.measure == f"{each.title} drop")
    return (
        f"The limit comes from compare.least_share: each precision must keep "
        f"{limits.least_share:g}% of FP32's {metric.title}, which is "
        f"{results.summary[REFERENCE][metric.name]:{metric.style}}."
    )


def _accuracy(results: Results, precision: str) -> str:
    figures = results.summary[precision]
    metric = results.metric
    if metric is None or not metric.has_drop:
        distances = (each for each in results.metrics if each.name in figures)
        parts = (f"{m.title} {figures[m.name]:{m.style}}{m.unit}" for m in distances)
        return f"No accuracy was measured. Against FP32: {', '.join(parts)}."
    drop, low, high = (figures[metric.drop_name + end] for end in ("", "_low", "_high"))
    style = metric.style
    unit = " points" if metric.unit == "%" else f" {metric.unit}".rstrip()
    return (
        f"{metric.title} goes from {results.summary[REFERENCE][metric.name]:{style}} to "
        f"{figures[metric.name]:{style}}: a drop of {drop:{style}}{unit} (95% interval "
        f"{low:{style}} to {high:{style}})."
    )


def _speed(results: Results, precision: str) -> str:
    figures = results.figures(precision)
    if "latency_median_ms" in figures:
        times = (
            f"{each['latency_median_ms']:.3f} ms in {name.upper()}"
            for name, each in results.engines.items()
            if "latency_median_ms" in each
        )
        return f"A batch takes {', '.join(times)}, timed by {figures['runtime']}."
    text = "The engines were built and not run" if results.engines else "No engine was built"
    text += ", so nothing was timed, and the accuracy is that of the graphs on the CPU."
    if precision != "fp16" and "estimated_relative_bytes" in figures:
        chance = "likely" if figures["estimated_faster"] else "unlikely"
        text += (
            f" By estimate, {precision.upper()} is {chance} to beat FP16: it moves "
            f"{figures['estimated_relative_bytes']:.2f} times the bytes."
        )
    return text


def _sizes(results: Results, precision: str) -> Iterator[str]:
    figures, reference = (results.figures(name) for name in (precision, REFERENCE))
    for kind in (each for each in ("graph", "engine") if f"{each}_bytes" in figures):
        ratio = figures[f"{kind}_bytes"] / reference[f"{kind}_bytes"]
        yield f"The {kind} is {ratio:.2f} times the size of FP32's."
        if kind == "engine" and ratio > 1:
            yield (
                "An engine holds its kernels' code and may pad its weights, so a small model's "
                "can grow."
            )


def costs_and_gains(results: Results, precision: str) -> dict[str, str]:
    if precision == REFERENCE:
        return {}
    return {
        "Accuracy": _accuracy(results, precision),
        "Speed": _speed(results, precision),
        "Size": " ".join(_sizes(results, precision)),
    }
