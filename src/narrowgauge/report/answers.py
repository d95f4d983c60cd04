"""The sentences at the top of the page: what to ship, and what a precision cost and gained."""

from collections.abc import Iterator

from narrowgauge.common.precisions import REFERENCE
from narrowgauge.evaluation.checks import Change, sign_of_loss, unit_of_change
from narrowgauge.evaluation.engines import OWN_GRAPH
from narrowgauge.evaluation.gate import LARGEST_UNREAD_ERROR, Judgement
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.shipping import Choice
from narrowgauge.evaluation.speed import times_text

_MEANINGS = {
    "top-1": "the share of samples whose best answer is right",
    "top-5": "the share whose right answer is among the five best",
    "mAP": "COCO's mean average precision: how well objects are found and placed",
    "mIoU": "how well each class's pixels overlap the true ones, on average",
    "rank-1": "the share of samples whose nearest other sample has the same identity",
    "PSNR": "how near the pictures are to their references. Higher is better",
    "delta1": "the share of pixels whose depth is within a factor of 1.25 of the true one",
    "AbsRel": "the mean error of the depths, as a share of the true ones. Lower is better",
    "EPE": "the end-point error: how far the motion is from the true one. Lower is better",
    "outliers": "the share of pixels whose motion is off by over 3 pixels and over 5%",
    "character accuracy": "1 minus the edit distance over the longer text's length, on average",
    "cosine": "how alike the vectors are to FP32's. 1 is the same direction",
    "agreement": "the share of FP32's answers that stay the same",
    "KL": "how far the class probabilities move from FP32's. 0 is not at all",
    "output error": "how far the outputs move from FP32's. 0 is not at all",
    "speed-up": "FP16's time divided by this precision's. Above 1 is faster",
    "INT8 %": "the share of the arithmetic that the engine does in INT8",
    "FP8 %": "the share of the arithmetic that the engine does in FP8",
}


def meanings(results: Results, headings: list[str]) -> dict[str, str]:
    """What the table's columns mean."""
    found = {term: text for term, text in _MEANINGS.items() if any(term in h for h in headings)}
    if (metric := results.metric) and metric.has_drop:
        better = "higher" if metric.higher_is_better else "lower"
        unit = unit_of_change(metric) and f", in{unit_of_change(metric)}"
        found["change"] = f"{metric.title} minus FP32's{unit}. {better.capitalize()} is better"
    return found


def ship_answer(judgement: Judgement, choice: Choice) -> str:
    """What to ship, in a word or two."""
    if choice.precision is None:
        return "Not known" if judgement.verdict == "error" else "Nothing"
    refused = " or ".join(map(str.upper, choice.failing))
    return choice.precision.upper() + (refused and f", and not {refused}")


def limit_origin(judgement: Judgement) -> str:
    """Where the limit of the deciding check comes from."""
    if judgement.verdict == "error":
        return ""
    check = judgement.deciding_check()
    limits = judgement.limits
    if check.against == OWN_GRAPH:
        return "That limit is the most that rounding explains."
    if check.change is None:
        if check.limit == LARGEST_UNREAD_ERROR and limits.largest_output_error is None:
            return "That limit holds until you set compare.largest_output_error."
        return "The limit is one of your compare settings." if check.limit else ""
    if check.limit == limits.largest_drop or limits.least_share is None:
        return "The limit is compare.largest_drop."
    metric, before = check.change.metric, check.change.before
    style = check.telling_style
    return (
        f"The limit comes from compare.least_share={limits.least_share:g}: {metric.title} may "
        f"{'fall' if metric.higher_is_better else 'rise'} by {100 - limits.least_share:g}%, from "
        f"{before:{style}} to {before + sign_of_loss(metric) * check.limit:{style}}."
    )


def proof(judgement: Judgement) -> str:
    """What a verdict that is not proven rests on."""
    if judgement.verdict != "inconclusive":
        return ""
    rule = judgement.limits.inconclusive
    counted = "the measured figure decides" if rule == "measured" else f"that counts as a {rule}"
    return f"The interval spans the limit, and with compare.inconclusive={rule}, {counted}."


def _accuracy(results: Results, precision: str) -> str:
    figures = results.precisions[precision].figures
    metric = results.metric
    if metric is None or not metric.has_drop or results.faults:
        distances = (m for m in results.metrics if m.name in figures and not m.needs_labels)
        parts = (f"{m.title} {figures[m.name]:{m.style}}{m.unit}" for m in distances)
        opening = "Not known, since FP32 itself is wrong" if results.faults else "Not measured"
        return f"{opening}. Against FP32: {', '.join(parts)}."
    sentences = []
    for metric in (each for each in results.judged if each.has_drop):
        drop, low, high = (figures[metric.drop_name + end] for end in ("", "_low", "_high"))
        change = Change(metric, results.figure(REFERENCE, metric), figures[metric.name])
        sentences.append(f"Its {change.text('FP32', drop, low, high, metric.style)}.")
    return " ".join(sentences)


def _speed(results: Results, precision: str) -> str:
    timed = results.times
    if precision in timed:
        return f"With {timed[precision].source}, a batch takes {times_text(timed)}."
    text = "The engines were built and not timed" if results.engines else "Nothing was timed"
    return f"{text}. The accuracy was measured by {results.precisions[precision].runtime}."


def _sizes(results: Results, precision: str) -> Iterator[str]:
    own, reference = results.precisions[precision], results.precisions[REFERENCE]
    if reference.graph_bytes:
        ratio = own.graph_bytes / reference.graph_bytes
        yield f"The graph is {ratio:.2f} times the size of FP32's."
    if own.engine_bytes and reference.engine_bytes:
        ratio = own.engine_bytes / reference.engine_bytes
        yield f"The engine is {ratio:.2f} times the size of FP32's."
        if ratio > 1:
            yield "A small model's engine can grow, since it holds kernels and pads its weights."


def costs_and_gains(results: Results, precision: str) -> dict[str, str]:
    if precision == REFERENCE:
        return {}
    answers = {
        "Accuracy": _accuracy(results, precision),
        "Speed": _speed(results, precision),
        "Size": " ".join(_sizes(results, precision)),
    }
    return {name: answer for name, answer in answers.items() if answer}
