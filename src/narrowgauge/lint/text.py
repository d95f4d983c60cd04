"""A verdict for a terminal, and as JSON."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from narrowgauge.lint.dla import DlaVerdict
from narrowgauge.lint.findings import REMEDIES
from narrowgauge.lint.verdict import LintVerdict

_WIDTH = 100


def as_json(verdict: LintVerdict | DlaVerdict) -> str:
    if isinstance(verdict, DlaVerdict):
        return json.dumps(asdict(verdict), indent=2)
    derived = {
        "relative_kernels": verdict.relative_kernels,
        "relative_bytes": verdict.relative_bytes,
        "is_likely_faster": verdict.is_likely_faster,
        "is_estimate": True,
    }
    return json.dumps(asdict(verdict) | derived, indent=2)


def as_terminal(verdict: LintVerdict | DlaVerdict) -> str:
    lines = list(_findings(verdict))
    if isinstance(verdict, DlaVerdict):
        lines.append(f"{_how_many_findings(verdict)}. {dla_outlook(verdict)}")
    else:
        lines += [*_expected_floats(verdict), *_cost(verdict)]
    return "\n".join(map(_printable, lines))


def _printable(line: str) -> str:
    """The text without control characters, which a name may hold and a terminal would obey."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def _amount(size: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _how_many_findings(verdict: LintVerdict | DlaVerdict) -> str:
    return _counted(len(verdict.findings), "finding") if verdict.findings else "Nothing to mend"


def dla_outlook(verdict: DlaVerdict) -> str:
    if not verdict.nodes:
        return "Mend the broken rules first."
    return (
        f"By NVIDIA's documented limits, DLA can run {verdict.nodes_on_dla} of "
        f"{_counted(verdict.nodes, 'node')}. Nothing was built or timed."
    )


def _findings(verdict: LintVerdict | DlaVerdict) -> Iterator[str]:
    for kind, remedy in REMEDIES.items():
        if found := [each for each in verdict.findings if each.kind == kind]:
            yield f"{kind} ({len(found)})"
            for each in found:
                yield f"  {_amount(each.bytes):>9}  {each.node}: {each.message}"
            yield from textwrap.wrap(
                remedy, _WIDTH, initial_indent="  Remedy: ", subsequent_indent="  "
            )
            yield ""


def _expected_floats(verdict: LintVerdict) -> Iterator[str]:
    floats = sorted(verdict.expected_floats, key=lambda each: -each.bytes)
    if not floats:
        return
    yield "Floats by design, which are no finding"
    for reason in dict.fromkeys(each.reason for each in floats):
        alike = [each for each in floats if each.reason == reason]
        others = f" and {len(alike) - 1} more" if len(alike) > 1 else ""
        size = _amount(sum(each.bytes for each in alike))
        yield f"  {size:>9}  {alike[0].tensor}{others}: {reason}"
    yield ""


def _cost(verdict: LintVerdict) -> Iterator[str]:
    shapes = ", ".join(
        f"{name} {'x'.join(map(str, shape))}" for name, shape in verdict.input_shapes.items()
    )
    case = ", at best," if verdict.tuned_for == "tensorrt_rtx" else ""
    yield f"Estimate for {verdict.tuned_for}{case} with {shapes}. Nothing was timed."
    rows = [
        ("", "this graph", "FP16", "relative"),
        ("kernels", verdict.kernels, verdict.fp16_kernels, f"{verdict.relative_kernels:.2f}"),
        (
            "bytes moved",
            _amount(verdict.bytes_moved),
            _amount(verdict.fp16_bytes_moved),
            f"{verdict.relative_bytes:.2f}",
        ),
    ]
    for label, *cells in rows:
        yield f"  {label:<12}" + "".join(f"{cell:>12}" for cell in cells)
    yield ""
    if verdict.breaks_rules:
        outlook = "TensorRT may refuse this graph, or run it in float: mend the broken rules first"
    elif verdict.precision == "fp16":
        outlook = "No layer is quantised"
    else:
        chance = "likely" if verdict.is_likely_faster else "unlikely"
        outlook = f"{verdict.precision.upper()} is {chance} to beat FP16"
    yield f"{_how_many_findings(verdict)}. {outlook}."
