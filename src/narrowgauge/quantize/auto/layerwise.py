"""Running a graph layer by layer, so that each layer is fitted on its quantised inputs."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import in_parallel, open_runtime
from narrowgauge.common.feeds import Feed, as_inputs, input_specs, lead_input, repeated_to
from narrowgauge.common.graphs import name_of, reads


class Layerwise:
    """A run of a graph in parts, which holds each sample's tensors that are still needed."""

    def __init__(self, model: ir.Model, order: Sequence[ir.Node], samples: Iterable[Feed]) -> None:
        self._model = model
        self._nodes = order
        self._last_read = _last_reads(self._nodes)
        self._done = 0
        self._live = [value for value in model.graph.inputs if value in self._last_read]
        inputs = input_specs(model.graph)
        copies = lead_input(inputs).shape[0] or 1
        self._batches = [as_inputs(repeated_to(sample, copies), inputs) for sample in samples]

    def holds(self, values: Iterable[ir.Value]) -> bool:
        return all(value in self._live or value.is_initializer() for value in values)

    def tensor(self, name: str) -> list[np.ndarray]:
        return [tensors[name] for tensors in self._batches]

    def run_up_to(self, node: ir.Node, edit: Callable[[ir.Model], ir.Model]) -> None:
        """Run the nodes before this one that have not run yet, as `edit` rewrites them."""
        stop = self._nodes.index(node)
        nodes = self._nodes[self._done : stop]
        self._done = stop
        made = [v for each in nodes for v in each.outputs if self._last_read.get(v, -1) >= stop]
        kept = [value for value in self._live if self._last_read[value] >= stop]
        if made:
            needed = [value for value in self._live if any(value in reads(n) for n in nodes)]
            graph = ir.convenience.extract(self._model.graph, needed, made)
            whole = self._model  # whose metadata has its plugins' stand-ins
            metadata = dict(whole.metadata_props)
            part = edit(ir.Model(graph, ir_version=whole.ir_version, metadata_props=metadata))
            session = open_runtime(part, reuse_memory=False)
            names = list(map(name_of, made))
            fed = [each.name for each in session.get_inputs()]

            def advanced(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
                outputs = session.run(names, {name: tensors[name] for name in fed})
                results = dict(zip(names, outputs, strict=True))
                return {name_of(value): tensors[name_of(value)] for value in kept} | results

            # In place, so that the old tensors and the new are never all held together.
            for index, tensors in enumerate(in_parallel(advanced, self._batches)):
                self._batches[index] = tensors
        self._live = kept + made


def _last_reads(nodes: Sequence[ir.Node]) -> dict[ir.Value, int]:
    return {value: index for index, node in enumerate(nodes) for value in reads(node)}


def values_held(
    graph: ir.Graph, nodes: Sequence[ir.Node], stops: Iterable[ir.Node], sizes: dict[str, float]
) -> float:
    """The most values that `Layerwise` holds for one sample, given each tensor's size."""
    last_read = _last_reads(nodes)
    made_at = dict.fromkeys(graph.inputs, -1)
    made_at.update({value: index for index, node in enumerate(nodes) for value in node.outputs})
    spans = [
        (made, last_read.get(v, -1), sizes.get(v.name or "", 0)) for v, made in made_at.items()
    ]
    return max(
        math.fsum(size for made, read, size in spans if made < stop <= read)
        for stop in (0, *map(nodes.index, stops))
    )
