"""What a graph costs in TensorRT-RTX's plan for SM89: kernels, bytes moved and the engine's size.

    python benchmarks/rtx_plan.py GRAPH.onnx [--batch 8] [-v]

It needs no GPU and times nothing. The build log lists the kernels before the final compilation.
"As listed" adds up every kernel's inputs, outputs and constants. "At best" is what a compiler that
fuses could reach: where a convolution or product alone feeds a purely element-wise kernel, the two
count as one kernel, and the tensor between them is neither written nor read.
"""

import argparse
import json
import math
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from narrowgauge import NarrowgaugeError
from narrowgauge.backends.engine_build import LOG_NAME
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.runner.log_layers import EngineLayer, LoggedTensor, layers_from_log

TARGET = 89
MB = 1e6
# These order the work of two streams, and run nothing.
NOT_KERNELS = ("signal", "wait")
# A generated kernel's name spells out its operations. These move data or reduce it.
NOT_ELEMENT_WISE = re.compile("Slic|Conc|Repl|Resh|Tran|Gath|Mean|Sum|Maxr|Resi")
ITEM_BYTES = {
    **dict.fromkeys(("Int8", "UInt8", "FP8", "Bool"), 1),
    **dict.fromkeys(("Half", "BFloat16"), 2),
    **dict.fromkeys(("Float", "Int32"), 4),
    **dict.fromkeys(("Double", "Int64"), 8),
}


def size_of(tensor: LoggedTensor) -> int:
    if tensor.datatype not in ITEM_BYTES or -1 in tensor.shape:
        raise NarrowgaugeError(
            f"The size of {tensor.name} is not known: it is {tensor.datatype} {tensor.shape}."
        )
    return math.prod(tensor.shape) * ITEM_BYTES[tensor.datatype]


def bytes_moved(kernel: EngineLayer) -> int:
    return sum(map(size_of, (*kernel.inputs, *kernel.constants, *kernel.outputs)))


def fusable(kernels: list[EngineLayer]) -> dict[str, LoggedTensor]:
    """Each element-wise kernel that could join the layer before it, and the tensor between them."""
    readers = Counter(name for kernel in kernels for name in {each.name for each in kernel.inputs})
    products = {each.name for k in kernels if k.multiplies for each in k.outputs}
    found = {}
    for kernel in kernels:
        fed = [each for each in kernel.inputs if each.name in products and readers[each.name] == 1]
        if fed and kernel.kind == "kgen" and not NOT_ELEMENT_WISE.search(kernel.name):
            # A kernel that adds two convolutions can be the tail of only one.
            found[kernel.name] = max(fed, key=size_of)
    return found


def planned(graph: Path, batch: int) -> tuple[list[EngineLayer], int]:
    """The kernels, and the engine's bytes. A graph with a fixed batch keeps its own."""
    backend = TensorRT(batch, batch, batch, compute_capabilities=(TARGET,))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        engine_bytes = backend.build(graph, folder, folder).engine.stat().st_size
        layers = layers_from_log((folder / LOG_NAME).read_text())
    if not layers:
        raise NarrowgaugeError(f"{backend.describe()} listed no kernels for {graph}.")
    return [layer for layer in layers if layer.kind not in NOT_KERNELS], engine_bytes


def cost_of(kernels: list[EngineLayer], engine_bytes: int) -> dict[str, float]:
    listed, between = sum(map(bytes_moved, kernels)), fusable(kernels).values()
    return {
        "kernels": len(kernels) - len(between),
        "mb_listed": listed / MB,
        "mb_at_best": (listed - 2 * sum(map(size_of, between))) / MB,
        "engine_mb": engine_bytes / MB,
    }


def plan_cost(graph: Path, batch: int) -> dict[str, float]:
    """`kernels` (at best), `mb_listed`, `mb_at_best` and `engine_mb`."""
    return cost_of(*planned(graph, batch))


def print_kernels(kernels: list[EngineLayer]) -> None:
    def shown(tensors: tuple[LoggedTensor, ...]) -> str:
        return " ".join(f"{each.datatype}[{'x'.join(map(str, each.shape))}]" for each in tensors)

    fused = fusable(kernels)
    print("      MB  (+ marks a kernel that at best joins the layer before it)")
    for kernel in kernels:
        print(
            f"{bytes_moved(kernel) / MB:8.2f} {'+' if kernel.name in fused else ' '} "
            f"{kernel.kind} {kernel.name}: {shown(kernel.inputs)} -> {shown(kernel.outputs)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="A graph's cost in TensorRT-RTX's plan.")
    parser.add_argument("graph", type=Path)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("-v", "--verbose", action="store_true", help="list the kernels")
    arguments = parser.parse_args()
    if not arguments.graph.is_file():
        parser.error(f"{arguments.graph} is not a file")
    if arguments.batch < 1:
        parser.error("--batch must be at least 1")
    try:
        kernels, engine_bytes = planned(arguments.graph, arguments.batch)
        cost = cost_of(kernels, engine_bytes)
    except NarrowgaugeError as error:
        sys.exit(str(error))
    if arguments.verbose:
        print_kernels(kernels)
    print(json.dumps({name: round(figure, 1) for name, figure in cost.items()}))


if __name__ == "__main__":
    main()
