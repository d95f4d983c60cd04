"""Run one quantiser in this process, and print its seconds and peak memory as JSON.

    python benchmarks/quantizers.py NAME FLOAT.onnx SAMPLES.npy OUT.onnx

A model's further inputs are in 1.npy, 2.npy, ... beside SAMPLES.npy. Peers get PEER_BATCH samples
at a time, or 8, unless the graph has a batch of its own.

Every quantiser reads the same tensors from disk, a few at a time where it allows that. Imports are
not timed. The peers are held to TensorRT's rules as far as their options go; NNCF's unsigned
activations break them, and it is here as the harder mark.
"""

import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

Work = Callable[[], object]


class Samples:
    """The tensors of a .npy file, mapped anew at each access so that they do not stay in memory."""

    def __init__(self, path: Path, repeat: int = 1) -> None:
        self.path, self.stored = path, len(np.load(path, mmap_mode="r"))
        self.repeat = repeat

    def __len__(self) -> int:
        return self.stored * self.repeat

    def __getitem__(self, row: int) -> np.ndarray:
        if row >= len(self):
            raise IndexError(row)
        return np.array(np.load(self.path, mmap_mode="r")[row % self.stored])

    def feeds(self, model: Path, batch: int) -> Iterator[dict[str, np.ndarray]]:
        import onnx

        inputs = onnx.load(model).graph.input
        batch = inputs[0].type.tensor_type.shape.dim[0].dim_value or batch
        files = [self.path.with_name(f"{index}.npy") for index in range(1, len(inputs))]
        by_input = [self, *(Samples(file, self.repeat) for file in files)]
        for start in range(0, len(self), batch):
            rows = range(start, min(start + batch, len(self)))
            yield {
                value.name: np.stack([samples[row] for row in rows])
                for value, samples in zip(inputs, by_input, strict=True)
            }


class Reader:
    def __init__(self, model: Path, samples: Samples) -> None:
        self.start = partial(samples.feeds, model, int(os.environ.get("PEER_BATCH", 8)))
        self.rewind()

    def rewind(self) -> None:
        self.feeds = self.start()

    def get_first(self) -> dict[str, np.ndarray]:
        return next(self.start())

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def onnx_runtime(method: str, model: Path, samples: Samples, out: Path) -> Work:
    from onnxruntime import quantization

    operators = ["Conv", "Gemm", "MatMul"]
    return partial(
        quantization.quantize_static,
        model,
        out,
        Reader(model, samples),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=operators,
        per_channel=True,
        activation_type=quantization.QuantType.QInt8,
        weight_type=quantization.QuantType.QInt8,
        calibrate_method=quantization.CalibrationMethod[method],
        extra_options={
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": operators,
        },
    )


def model_optimizer(method: str, model: Path, samples: Samples, out: Path) -> Work:
    from modelopt.onnx.quantization import quantize

    # It rewrites the file that it is given.
    copy = shutil.copy(model, out.with_name("modelopt_input.onnx"))
    method, *flags = method.split(",")
    # Its default placement ruins ViT, so there it is also run on the products alone.
    products = ["Conv", "Gemm", "MatMul"] if "products" in flags else None
    return partial(
        quantize,
        str(copy),
        "fp8" if "fp8" in flags else "int8",
        op_types_to_quantize=products,
        calibration_data_reader=Reader(model, samples),
        calibration_method=method,
        calibration_eps=["cpu"],
        high_precision_dtype="fp16",
        output_path=str(out),
    )


def nncf_default(method: str, model: Path, samples: Samples, out: Path) -> Work:
    os.environ["NNCF_CI"] = "1"  # no telemetry
    import nncf
    import onnx

    loaded = onnx.load(model)
    name = loaded.graph.input[0].name
    # NNCF's advice for transformers, which turns on SmoothQuant.
    is_transformer = any(node.op_type == "LayerNormalization" for node in loaded.graph.node)
    del loaded

    def work() -> None:
        quantized = nncf.quantize(
            onnx.load(model),
            nncf.Dataset(samples, lambda sample: {name: sample[None]}),
            subset_size=len(samples),
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=nncf.OverflowFix.DISABLE
            ),
        )
        onnx.save(quantized, out)

    return work


def ours(options: str, model: Path, samples: Samples, out: Path) -> Work:
    """`options` is a method, then any of these flags.

    -technique, `rtx` or `dla` (tuned for it), `fp8`, `attention`, `extra_nodes`, `stored`
    (statistics) and `x10` (samples).
    """
    from narrowgauge import targets
    from narrowgauge.common.feeds import image_feeds
    from narrowgauge.common.graphs import load_graph, save_graph
    from narrowgauge.data.stored.manifest import Manifest
    from narrowgauge.evaluation.collect import Decoding
    from narrowgauge.evaluation.task import Truth
    from narrowgauge.placement.choices import PLACEMENTS
    from narrowgauge.quantize.int8 import quantize
    from narrowgauge.quantize.number_formats import FP8, INT8
    from narrowgauge.quantize.observe import observe
    from narrowgauge.quantize.options import Int8Options
    from narrowgauge.quantize.statistics import Statistics
    from narrowgauge.tasks.auto import AutoTask

    name, *flags = options.split(",")
    if name == "auto":  # imported on first use otherwise, which would be timed
        import narrowgauge.quantize.auto.fit  # noqa: F401
    method = getattr(targets, name.title())(**{f[1:]: False for f in flags if f[0] == "-"})
    samples.repeat = 10 if "x10" in flags else 1
    stored = model.with_name(f"statistics{len(samples)}.npz")
    settings = Int8Options(
        extra_nodes="extra_nodes" in flags, attention="attention" in flags or None
    )
    tuned_for = "tensorrt_rtx" if "rtx" in flags else "dla" if "dla" in flags else "tensorrt"

    def work() -> None:
        graph = load_graph(model)
        feeds = image_feeds(graph, samples)
        names = list(map(str, range(len(samples))))
        if "stored" not in flags:
            observe(graph, feeds, names, with_numba=name == "auto").save(stored)
        quantized = quantize(
            graph,
            Statistics.load(stored),
            feeds,
            method,
            options=settings,
            placement=PLACEMENTS[tuned_for],
            decoding=Decoding(AutoTask()),
            truth=Truth(Manifest(names=names)),
            number_format=FP8 if "fp8" in flags else INT8,
        )
        save_graph(quantized.model, out)

    return work


TOOLS = {"ort": onnx_runtime, "modelopt": model_optimizer, "nncf": nncf_default, "ours": ours}


def main() -> None:
    name, model, samples, out = sys.argv[1:]
    tool, _, method = name.partition(":")
    work = TOOLS[tool](method, Path(model), Samples(Path(samples)), Path(out))
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    # Not getrusage, whose peak includes the parent's.
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print("\n" + json.dumps({"seconds": seconds, "peak_gib": peak_kib / 2**20}))


if __name__ == "__main__":
    main()
