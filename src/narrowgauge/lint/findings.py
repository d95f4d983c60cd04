"""The kinds of thing to mend, each with its remedy."""

from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from narrowgauge.common.graphs import name_of

Kind = Literal[
    "broken_rule",
    "float_layer",
    "slow_layer",
    "float_skip",
    "unpaired_pool",
    "pad",
    "scales_differ",
    "float_tensor",
    "unfused_node",
    "needless_pair",
    "fp32_remainder",
    "unfused_attention",
    "node_after_gelu",
    "float_after_gelu",
    "gpu_fallback",
    "no_scale",
]
REMEDIES: dict[Kind, str] = {
    "broken_rule": "Quantise symmetrically to int8 or E4M3, with constant positive scales, zero "
    "points of 0, one scale for each activation, and float biases.",
    "float_layer": "Let its input and its weights each come straight from a DQ, with the weights' "
    "scales on the axis of the output channels, unless accuracy needs the layer in float.",
    "slow_layer": "Leave the layer in FP16, with no pair on its input or its weights.",
    "float_skip": "Let the Add's skip operand come straight from a DQ. A projection shortcut needs "
    "a pair of its own.",
    "unpaired_pool": "Put a Q/DQ pair before it, since a Q does not move up through an average "
    "or an interpolation.",
    "pad": "Move the padding into the convolution's `pads`, or put the Pad after the DQ, directly "
    "before the convolution.",
    "scales_differ": "Give one scale to all the pairs of a tensor, and to those before and after a "
    "Concat or another copy.",
    "float_tensor": "Put one Q/DQ pair on the tensor, and let all its readers read that.",
    "unfused_node": "Remove the pair between the layer and its bias, Add or activation, and fold "
    "constant factors and shifts into the weights and the bias.",
    "needless_pair": "Remove the pair.",
    "fp32_remainder": "Convert what is not INT8 to FP16, with FP16 scales (opset 19). A weakly "
    "typed build does the same with --fp16.",
    "unfused_attention": "Put a pair on all four operands of the two products, or on none. INT8 "
    "needs heads of 16, 32 or 64 values, and at most 512 tokens.",
    "node_after_gelu": "Let the Q read the GELU directly, with no factor or shift between them.",
    "float_after_gelu": "Quantise the layer that reads the GELU too, or leave the product before "
    "it in FP16.",
    "gpu_fallback": "Build with --allowGPUFallback. Each move between DLA and the GPU costs a "
    "copy, so replace such nodes in the middle of the model, or cut them off its end.",
    "no_scale": "Put a pair on the tensor, as tuned_for=dla does.",
}


@dataclass(frozen=True)
class Finding:
    node: str
    kind: Kind
    bytes: int  # of the tensor, or moved by the kernel, that the message is about
    message: str
    remedy: str


@dataclass(frozen=True)
class ExpectedFloat:
    """A float tensor that no pair would spare."""

    node: str
    tensor: str
    bytes: int
    reason: str


def finding(node: ir.Node, kind: Kind, size: int, message: str) -> Finding:
    return Finding(name_of(node), kind, size, message, REMEDIES[kind])
