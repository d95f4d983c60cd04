"""The `config.pbtxt` with which Triton serves an engine."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graphs import dimensions, name_of
from narrowgauge.deployment.trtexec import EngineBuild
from narrowgauge.deployment.version import TensorRTVersion

MODEL_NAME = "model"
_Sizes = Sequence[int | None]


def _data_type(value: ir.Value, version: TensorRTVersion) -> str:
    assert value.dtype is not None
    name = value.dtype.numpy().name.upper().replace("FLOAT", "FP")
    return "TYPE_INT32" if name == "INT64" and not version.has_strong_types else f"TYPE_{name}"


def _tensor(value: ir.Value, sizes: _Sizes, version: TensorRTVersion, extra: str) -> str:
    # Triton takes no empty `dims`, and reshapes one value to none.
    dims = f"dims: {[size or -1 for size in sizes]}" if sizes else "dims: [1] reshape { shape: [] }"
    name = json.dumps(name_of(value), ensure_ascii=False)
    return f"{{ name: {name} data_type: {_data_type(value, version)} {dims}{extra} }}"


def triton_config(
    build: EngineBuild,
    version: TensorRTVersion,
    fixed_outputs: Mapping[str, np.ndarray],
    labelled: str | None,
) -> str:
    """`fixed_outputs` has a sample's, of those whose size never changes, since a graph may not say.

    `labelled` is the output whose classes `labels.txt` names.
    """
    graph = build.first.model.graph
    ranges = build.first.job.ranges
    batches = {(least[0], most[0]) for least, _, most in ranges.values()}
    # Triton batches only if every input may have any number of samples, from one up.
    is_batched = len(ranges) == len(graph.inputs) and batches == {(1, build.settings.max_batch)}
    is_batched = is_batched and not fixed_batch(graph)
    only_batch = next((least for least, most in batches if least == most), None)

    def sizes(value: ir.Value) -> _Sizes:
        found = dimensions(value)
        sample = fixed_outputs.get(name_of(value))
        if sample is not None and sample.ndim == len(found):
            found[1:] = sample.shape[1:]
        return (
            found[1:] if is_batched else [*(size or only_batch for size in found[:1]), *found[1:]]
        )

    def lines() -> Iterator[str]:
        yield f'name: "{MODEL_NAME}"'
        yield 'platform: "tensorrt_plan"'
        yield f"max_batch_size: {build.settings.max_batch if is_batched else 0}"
        for value in graph.inputs:
            yield f"input {_tensor(value, sizes(value), version, '')}"
        for value in graph.outputs:
            extra = ' label_filename: "labels.txt"' if value.name == labelled else ""
            yield f"output {_tensor(value, sizes(value), version, extra)}"
        if is_batched:
            yield "dynamic_batching { }"
        if (core := build.settings.dla_core) is not None:
            device = f"secondary_devices {{ kind: KIND_NVDLA device_id: {core} }}"
            yield f"instance_group {{ kind: KIND_GPU count: 1 {device} }}"

    return "".join(f"{line}\n" for line in lines())
