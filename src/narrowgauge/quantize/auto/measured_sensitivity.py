"""Correcting the estimated sensitivities by measurement, where tensors compete for their factors.

The tensors of a residual stream share one factor for each channel, so the most sensitive should
decide it. The weights alone can understate a tensor tenfold, since they do not show whether later
layers amplify its noise.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import as_it_is_run, in_parallel, open_runtime
from narrowgauge.common.feeds import Feeds, as_inputs, input_specs, lead_input, repeated_to
from narrowgauge.common.graph_facts import SELECTING, downstream_of
from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.auto.channel_sensitivity import Sensitivities
from narrowgauge.quantize.auto.channel_statistics import ChannelHistograms
from narrowgauge.quantize.folding import region_numbers
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.plan import Plan
from narrowgauge.quantize.scheme import LEAST_SCALE

# Each tensor takes a pass for each sample. The samples have this many values, within these limits.
_VALUES = 2**16
_LEAST_SAMPLES = 2
_MOST_SAMPLES = 16
# A stream needs this many to show which of them stands out.
_LEAST_TENSORS = 3
# Rounding to this share of a step is as good as none.
_NO_ROUNDING = 2.0**-16


def _streams(plan: Plan, usable: Container[str]) -> list[list[str]]:
    """The `usable` tensors, grouped by the first free factor that their regions share."""
    channels = plan.channels
    numbers = {region: region_numbers(region, channels) for region in plan.regions}
    users = np.bincount(np.concatenate(list(numbers.values())), minlength=len(channels.pinned))
    is_shared = (users >= _LEAST_TENSORS) & ~channels.pinned
    streams: dict[int, list[str]] = defaultdict(list)
    for region, own in numbers.items():
        if is_shared[own].any():
            streams[own[is_shared[own]][0]] += [name for name in region.names if name in usable]
    return [names for names in streams.values() if len(names) >= _LEAST_TENSORS]


def _last_outputs(graph: ir.Graph) -> list[ir.Value]:
    """The outputs of the last layers, before any Softmax hides a change or a TopK jumps at it."""
    reordered = downstream_of(graph, SELECTING)
    layers = {each.node for each in weighted_layers(graph) if each.activation not in reordered}
    followed: set[ir.Node] = set()
    for node in reversed(graph):
        if node in layers or node in followed:
            followed.update(node.predecessors())
    return [node.outputs[0] for node in graph if node in layers and node not in followed]


def _with_steps_as_inputs(model: ir.Model, names: Sequence[str]) -> tuple[ir.Model, list[str]]:
    """A copy that rounds each of these tensors to a step, and the names of the steps' inputs."""
    editor = Editor(model.clone())
    graph = editor.graph
    outputs = _last_outputs(graph)
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    values = ir.convenience.create_value_mapping(graph)
    steps = [ir.val(editor.fresh(f"{name}_step"), ir.DataType.FLOAT, ()) for name in names]
    graph.inputs.extend(steps)
    for name, step in zip(names, steps, strict=True):
        readers = list(values[name].uses())
        levels = editor.node("Div", f"{name}_levels", [values[name], step], step.dtype)
        whole = editor.node("Round", f"{name}_whole", [levels], step.dtype)
        rounded = editor.node("Mul", f"{name}_rounded", [whole, step], step.dtype)
        for node, index in readers:
            node.replace_input_with(index, rounded)
    editor.finish()
    return editor.model, list(map(name_of, steps))


def _measured_errors(
    model: ir.Model, steps: Mapping[str, float], samples: Feeds, rows: Sequence[int]
) -> dict[str, float]:
    """The squared error of the last layers when each tensor alone is rounded to its step."""
    probed, step_names = _with_steps_as_inputs(model, list(steps))
    session = open_runtime(as_it_is_run(probed))
    inputs = input_specs(model.graph)
    copies = lead_input(inputs).shape[0] or 1
    coarse = dict(zip(step_names, steps.values(), strict=True))
    fine = {name: np.array(_NO_ROUNDING * step, np.float32) for name, step in coarse.items()}

    def errors_of(row: int) -> list[float]:
        feed = as_inputs(repeated_to(samples.batch([row]), copies), inputs) | fine
        exact = session.run(None, feed)
        errors = []
        for name, step in coarse.items():
            found = session.run(None, feed | {name: np.array(step, np.float32)})
            pairs = zip(found, exact, strict=True)
            errors.append(sum(np.square(new - old).sum(dtype=float) for new, old in pairs))
        return errors

    return dict(zip(steps, np.sum(list(in_parallel(errors_of, rows)), axis=0), strict=True))


def _expected_error(sensitivities: np.ndarray, tensor: ChannelHistograms, step: float) -> float:
    by_size = np.minimum(tensor.magnitudes**2, step**2 / 12)
    return float(sensitivities @ tensor.shares().sum(axis=1) @ by_size)


def corrected(
    estimated: Sensitivities,
    plan: Plan,
    histograms: Mapping[str, ChannelHistograms],
    samples: Feeds,
    rows: Sequence[int],
) -> Sensitivities:
    """Raises each tensor whose error passes its estimate by more than its stream's median.

    None is lowered: a pool may average rounding away, and clipping would still count.
    """
    steps = {name: each.largest_peaks(1).max() / INT8.highest for name, each in histograms.items()}
    expected = {
        name: _expected_error(estimated.tensors[name], histograms[name], step)
        for name, step in steps.items()
    }
    streams = _streams(plan, {name for name in steps if expected[name] > LEAST_SCALE})
    if not streams:
        return estimated
    count = np.clip(_VALUES // samples.values_per_sample(), _LEAST_SAMPLES, _MOST_SAMPLES)
    probed = {name: steps[name] for names in streams for name in names}
    measured = _measured_errors(plan.model, probed, samples, rows[:count])
    tensors = dict(estimated.tensors)
    for names in streams:
        ratios = np.array([measured[name] / expected[name] for name in names])
        usual = np.median(ratios)
        for name, ratio in zip(names, ratios, strict=True):
            if 0 < usual < ratio < np.inf:
                tensors[name] = tensors[name] * ratio / usual
    return replace(estimated, tensors=tensors)
