"""What is said of a precision's speed: by the clock where it was timed, and by lint's estimate."""

from collections.abc import Iterator, Mapping

from narrowgauge.evaluation.result import EngineTime, EstimatedSpeed
from narrowgauge.evaluation.results import Results
from narrowgauge.lint.verdict import MOST_RELATIVE_BYTES, MOST_RELATIVE_KERNELS

HOW_TO_MEASURE = (
    "To measure it on your device, set device=ssh and device.host; or take the folder of "
    "`narrowgauge export --with-evaluation` there, run `check.py --save`, and give that file to "
    "`narrowgauge attach`."
)


def times_text(timed: Mapping[str, EngineTime]) -> str:
    return ", ".join(f"{t.latency_median_ms:.3f} ms in {name.upper()}" for name, t in timed.items())


def outlook(cost: EstimatedSpeed) -> str:
    """What the estimate says of a quantised precision, and why."""
    moved, kernels = cost.estimated_relative_bytes, cost.estimated_relative_kernels
    subject = f"By estimate, {cost.precision.upper()} is"
    figures = f"it launches {kernels:.2f} times the kernels and moves {moved:.2f} times the bytes"
    if cost.estimated_faster:
        return f"{subject} likely to beat FP16 on {cost.tuned_for}: {figures}."
    needs = []
    if kernels > MOST_RELATIVE_KERNELS:
        needs.append(f"at most {MOST_RELATIVE_KERNELS} times the kernels")
    if moved > MOST_RELATIVE_BYTES:
        needs.append(f"at most {MOST_RELATIVE_BYTES} times the bytes")
    cause = f"{figures}, where a gain takes {' and '.join(needs)}"
    if not needs:
        cause = "its graph breaks a rule of TensorRT's"
    return f"{subject} unlikely to beat FP16 on {cost.tuned_for}: {cause}."


def builder_notes(run: Results) -> Iterator[str]:
    for each in run.quantised.values():
        if each.nodes_off_dla is not None:
            yield (
                f"DLA would leave {each.nodes_off_dla} of the graph's nodes to the GPU; the report "
                "names them. Engines are built for DLA only on a Jetson, with backend.dla_core."
            )
            return
        if builder := each.other_builder:
            yield (
                f"The engines were built by {builder}, but tuned_for is {each.tuned_for}, so they "
                f"may be slower and larger than they need be. To deploy on {builder}, set "
                f"tuned_for={builder}."
            )
            return
