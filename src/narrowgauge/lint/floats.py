"""Sorts the float tensors of a predicted engine into those to mend and those there by design."""

from collections.abc import Iterator

import onnx_ir as ir

from narrowgauge.common.graphs import name_of
from narrowgauge.cost.kernels import Kernel, Role, Tensor
from narrowgauge.lint.findings import ExpectedFloat, Finding, Kind, finding

_AFTER_FLOAT = "follows the input or other float work"


def sorted_floats(
    kernels: list[Kernel], writes_several_types: bool, has_fp8: bool
) -> tuple[list[Finding], list[ExpectedFloat]]:
    """The float tensors between INT8 layers, sorted into findings and those to be expected.

    `writes_several_types` is for a runtime whose kernels read and write any mix of types.
    """
    needs = _float_needs(kernels)
    avoidable: set[Tensor] = set()
    findings = []
    expected = []
    for kernel in kernels:
        for tensor in (each for each in kernel.writes if each.is_float):
            if tensor not in needs and _could_write_int8(kernel, avoidable):
                avoidable.add(tensor)
            if kernel.role is Role.CONCAT:  # its parts are counted
                continue
            reason = needs.get(tensor, _AFTER_FLOAT)
            # What a DQ writes for a fused Add goes away when the Add's own result is mended.
            if tensor in avoidable and kernel.role is not Role.REFORMAT:
                node, kind, cause = _cause(tensor, kernel)
                is_second_copy = any(each.is_int8 for each in kernel.writes)
                if has_fp8 and kind in ("unpaired_pool", "float_tensor", "pad"):
                    reason = "is read by a kernel that TensorRT does not have in FP8"
                elif not writes_several_types or is_second_copy or kind == "pad":
                    message = f"{tensor.value.name!r} is written as floats, since {cause}."
                    findings.append(finding(node, kind, tensor.bytes, message))
                    continue
                else:
                    reason = "passes between generated kernels"
            elif tensor in avoidable:
                reason = "is dequantised for a kernel that writes floats"
            expected.append(
                ExpectedFloat(name_of(kernel.node), name_of(tensor.value), tensor.bytes, reason)
            )
    return findings, expected


def _could_write_int8(kernel: Kernel, avoidable: set[Tensor]) -> bool:
    if kernel.role in (Role.LAYER, Role.FLOAT_ONLY):
        return kernel.is_int8
    return any(tensor.is_int8 or tensor in avoidable for tensor in kernel.reads)


def _float_needs(kernels: list[Kernel]) -> dict[Tensor, str]:
    """The tensors that something after them needs as floats, and what that is."""
    needs: dict[Tensor, str] = {}
    for kernel in reversed(kernels):
        for tensor in (each for each in kernel.writes if not each.is_int8):
            found = (_need_of(reader, tensor, needs) for reader in tensor.readers)
            if tensor.is_output or not tensor.readers or not tensor.is_float:
                needs[tensor] = "is an output, or leads to one"
            elif need := next(filter(None, found), None):
                needs[tensor] = need
    return needs


def _need_of(reader: Kernel, tensor: Tensor, needs: dict[Tensor, str]) -> str | None:
    if reader.role is Role.FLOAT_ONLY:
        return f"leads to {reader.node.op_type}, which runs in float"
    if reader.role is Role.LAYER and not reader.is_int8:
        return "leads to a layer that runs in float"
    if reader.role is Role.POOL and reader.node.op_type != "Resize":
        return None
    # One float result must not excuse the whole residual stream before it.
    if tensor is reader.skip and reader.node.op_type == "Conv" and len(tensor.readers) > 1:
        return None
    return next((needs[each] for each in reader.writes if each in needs), None)


def _readers(tensor: Tensor) -> Iterator[Kernel]:
    """The readers of a tensor and of its copies, since a copy is in the type that they want."""
    for reader in tensor.readers:
        if reader.role in (Role.CONCAT, Role.COPY) and reader.node.op_type != "Pad":
            for copy in reader.writes:
                yield from _readers(copy)
        else:
            yield reader


def _cause(tensor: Tensor, writer: Kernel) -> tuple[ir.Node, Kind, str]:
    """The node to mend, the kind of fault, and the fault in words."""
    if writer.node.op_type == "Pad":
        return writer.node, "pad", "this Pad is a kernel of its own, in float"
    readers = list(_readers(tensor))
    for reader in readers:
        unpaired = f"reads {'it' if tensor in reader.reads else 'a copy of it'} with no pair"
        if reader.addition:
            return reader.addition, "float_skip", f"this Add {unpaired}"
        if reader.role is Role.POOL:
            return reader.node, "unpaired_pool", f"this {reader.node.op_type} {unpaired}"
        if reader.node.op_type == "Pad":
            return reader.node, "pad", "a Q does not move up through this Pad"
        if reader.role is not Role.REFORMAT:
            node = next((each for each in reader.nodes if tensor.value in each.inputs), reader.node)
            return node, "float_tensor", f"this {node.op_type} {unpaired}"
    if len({reader.writes[0].scale for reader in readers}) > 1:
        return readers[-1].node, "scales_differ", "its readers want it at different scales"
    if writer.addition:
        return writer.addition, "float_skip", "this Add's skip operand does not come from a DQ"
    kind: Kind = "unpaired_pool" if writer.role is Role.POOL else "float_tensor"
    return writer.node, kind, f"this {writer.node.op_type} reads floats"
