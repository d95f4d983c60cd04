"""Running a graph on the CPU with the arithmetic that its types describe."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx_ir as ir
import onnxruntime

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, Feeds, input_specs, part_of, repeated_to, sample_count
from narrowgauge.common.graphs import Editor, fed_inputs, graph_bytes, name_of
from narrowgauge.common.parallel import ordered_map, usable_cores

RUNTIME = f"onnxruntime {onnxruntime.__version__} (CPU)"
# A core for each sample is faster than all cores for one, but each pass needs its own memory.
PASSES_AT_ONCE = min(usable_cores(), 4)
Item = TypeVar("Item")
Result = TypeVar("Result")
HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map work that runs a session. Sessions leave cores free for this."""
    return ordered_map(work, items, PASSES_AT_ONCE, queued_per_worker=2)


def _spell_out_rounding(model: ir.Model) -> None:
    """Compute each FP16 node in FP32, and round its result to 16 bits with a Cast.

    Left alone, ONNX Runtime's CPU provider widens FP16 nodes itself and drops the casts between
    them, so that nothing inside the graph is rounded. It keeps the casts that the graph spells out.
    """
    editor = Editor(model)
    for node in list(model.graph):
        halves = [(i, v) for i, v in enumerate(node.inputs) if v is not None and v.dtype == HALF]
        if not halves or node.op_type == "Cast":
            continue
        for index, value in halves:
            node.replace_input_with(index, editor.cast(value, SINGLE))
        for output in (value for value in node.outputs if value.dtype == HALF):
            readers = list(output.uses())
            output.type = ir.TensorType(SINGLE)
            editor.redirect(output, editor.cast(output, HALF), readers)
    editor.finish()


def open_runtime(model: ir.Model, *, reuse_memory: bool = True) -> onnxruntime.InferenceSession:
    """Outputs that are kept for long must not `reuse_memory`, or they pin the whole arena."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # The pool is shared by the passes, and each caller's own thread works too.
    options.intra_op_num_threads = usable_cores() - PASSES_AT_ONCE + 1
    # The fused integer kernels saturate on processors without VNNI; plain Q/DQ does not.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.enable_cpu_mem_arena = reuse_memory
    # Idle threads would otherwise spin against the NumPy work between two runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # From a file, since a session holds on to bytes that it is given.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        path.write_bytes(graph_bytes(model))
        try:
            return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            raise NarrowgaugeError(
                f"ONNX Runtime cannot load the model: {error}\nCheck the export, or upgrade "
                "onnxruntime."
            ) from error


def run_on_zeros(model: ir.Model, values: Sequence[ir.Value]) -> list[np.ndarray]:
    """These tensors of a model whose inputs have fixed shapes, when the inputs are all zeros."""
    model = _with_outputs(model, list(map(name_of, values)))
    feed = {
        name_of(value): np.zeros(value.shape.numpy(), value.dtype.numpy())
        for value in fed_inputs(model.graph)
        if value.shape is not None and value.dtype is not None
    }
    session = open_runtime(model, reuse_memory=False)
    try:
        return list(session.run(None, feed))
    except Exception as error:
        raise NarrowgaugeError(
            f"ONNX Runtime cannot run the model: {error}\nCheck the size of its inputs."
        ) from error


def _with_outputs(model: ir.Model, names: Sequence[str] | None) -> ir.Model:
    model = model.clone()
    if names is not None:
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[name] for name in names)
    return model


class Session:
    """Runs feeds of any size. `outputs` may name any tensors in place of the graph's."""

    def __init__(self, model: ir.Model, outputs: Sequence[str] | None = None) -> None:
        model = _with_outputs(model, outputs)
        if any(value.dtype == HALF for node in model.graph for value in node.outputs):
            _spell_out_rounding(model)
        self.inputs = input_specs(model.graph)
        self.fixed_batch = self.inputs[0].shape[0]
        self._outputs = [name_of(output) for output in model.graph.outputs]
        self._session = open_runtime(model)

    def run_once(self, feed: Feed) -> dict[str, np.ndarray]:
        """The outputs of one pass. A feed below the model's fixed batch is repeated to fill it."""
        if self.fixed_batch:
            feed = repeated_to(feed, self.fixed_batch)
        typed = {
            each.name: np.ascontiguousarray(feed[each.name], each.dtype) for each in self.inputs
        }
        try:
            return dict(zip(self._outputs, self._session.run(None, typed), strict=True))
        except Exception as error:
            shapes = " and ".join(str(array.shape) for array in typed.values())
            raise NarrowgaugeError(
                f"ONNX Runtime cannot run the model on a batch of shape {shapes}: {error}\n"
                "Check that the recipe's size is one that the model takes."
            ) from error

    def run_all(self, feeds: Iterable[Feed]) -> Iterator[dict[str, np.ndarray]]:
        return in_parallel(self.run, feeds)

    def run(self, feed: Feed) -> dict[str, np.ndarray]:
        """The outputs for exactly these samples, whatever the model's own batch size."""
        count = sample_count(feed)
        step = self.fixed_batch or count
        if step == count:
            return self.run_once(feed)
        passes = [
            self.run_once(part_of(feed, start, start + step)) for start in range(0, count, step)
        ]
        for name, output in passes[0].items():
            if output.shape[:1] != (step,):
                raise NarrowgaugeError(
                    f"The output {name!r} has the shape {output.shape} for a batch of {step}. "
                    "Export the model with the batch as the first dimension of its outputs."
                )
        return {
            name: np.concatenate([outputs[name] for outputs in passes])[:count]
            for name in self._outputs
        }


def outputs_of(model: ir.Model, samples: Feeds, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """All of the model's outputs for these samples."""
    session = Session(model)
    passes = list(session.run_all(samples.batches(rows, session.fixed_batch or 1)))
    return {
        name: np.concatenate([np.atleast_1d(each[name]) for each in passes]) for name in passes[0]
    }
