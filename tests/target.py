"""Stand-ins for the programs on a target, written from NVIDIA's sources and not from ours."""

import argparse
import configparser
import importlib.util
import os
import runpy
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

from narrowgauge.runner.machine import loaded

# Of the flags that samples/common/sampleOptions.cpp reads in each release of NVIDIA/TensorRT,
# those that bear on a build. 8.6 has no strong types, and 11 no precision flags or calibrator.
_IN_8_5 = """onnx saveEngine noTF32 profilingVerbosity memPoolSize timingCacheFile minShapes
    optShapes maxShapes useDLACore allowGPUFallback plugins"""
_LATER = f"""{_IN_8_5} builderOptimizationLevel versionCompatible hardwareCompatibilityLevel
    staticPlugins dynamicPlugins"""
_WEAK_TYPES = "int8 fp16 calib precisionConstraints layerPrecisions"
TRTEXEC_FLAGS = {
    "8.5": f"{_IN_8_5} {_WEAK_TYPES}".split(),
    "8.6": f"{_LATER} {_WEAK_TYPES}".split(),
    "10": f"{_LATER} {_WEAK_TYPES} stronglyTyped".split(),
    "11": f"{_LATER} stronglyTyped".split(),
}
# From gstnvinfer_property_parser.h in NVIDIA/DeepStream (581889d).
NVINFER_KEYS = {
    "property": """gie-unique-id labelfile-path output-tensor-meta enable-dla use-dla-core
        batch-size network-mode model-engine-file network-type infer-dims model-color-format
        net-scale-factor offsets maintain-aspect-ratio symmetric-padding scaling-filter
        scaling-compute-hw network-input-order custom-lib-path parse-bbox-func-name
        num-detected-classes cluster-mode parse-bbox-instance-mask-func-name output-instance-mask
        segmentation-threshold""",
    "class-attrs-all": "pre-cluster-threshold nms-iou-threshold topk",
}


@contextmanager
def loaded_engine(backend, path):
    with loaded(backend.machine(), {"engine": backend.engine_file(path)}) as models:
        yield models["engine"]


def _commands(folder):
    lines = (folder / "trtexec.sh").read_text().splitlines()
    return [shlex.split(line) for line in lines if line.split()[:1] == ["trtexec"]]


def trtexec_calls(folder, version="10"):
    """The flags of each command in trtexec.sh by its graph, if that version knows them all."""
    calls = {}
    for words in _commands(folder):
        flags = dict(word.removeprefix("--").partition("=")[::2] for word in words[1:])
        assert set(flags) <= set(TRTEXEC_FLAGS[version])
        assert "stronglyTyped" not in flags or not set(flags) & set(_WEAK_TYPES.split())
        assert all((folder / flags[key]).is_file() for key in ("onnx", "calib") if key in flags)
        calls[Path(flags["onnx"]).stem] = flags
    return calls


def trtexec(arguments):
    """Build with the double of TensorRT that is installed. Its engine is the graph."""
    import tensorrt as trt

    parser = argparse.ArgumentParser()
    for flag in TRTEXEC_FLAGS["10"]:
        parser.add_argument(f"--{flag}", nargs="?")
    flags = parser.parse_args(arguments)
    builder = trt.Builder(trt.Logger(trt.Logger.WARNING))
    network = builder.create_network(1 << trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    trt.OnnxParser(network, None).parse(Path(flags.onnx).read_bytes())
    config = builder.create_builder_config()
    if flags.optShapes:
        profile = builder.create_optimization_profile()
        texts = (flags.minShapes, flags.optShapes, flags.maxShapes)
        for ends in zip(*(text.split(",") for text in texts), strict=True):
            shapes = [list(map(int, end.rpartition(":")[2].split("x"))) for end in ends]
            profile.set_shape(ends[0].rpartition(":")[0].strip("'"), *shapes)
        config.add_optimization_profile(profile)
    Path(flags.saveEngine).write_bytes(builder.build_serialized_network(network, config))


def build_engines(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for words in reversed(_commands(folder)):  # so that a first try is what stays
            trtexec(words[1:])


def install_programs(folder, monkeypatch, setup="pass", **scripts):
    """Put trtexec, a python3 with the doubles, and these shell scripts on the PATH.

    `setup` is code that may change the pretended `gpu`.
    """
    start = (
        f"import doubles, runpy, sys, target; gpu = doubles.Gpu(dla_cores=1); {setup}; "
        "sys.modules.update(doubles.modules(gpu, '10.16.1', 'cuda-bindings')); "
    )
    run_file = (
        "sys.argv.pop(0); sys.path[0] = '.'; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    python = f"PYTHONPATH={Path(__file__).parent} {sys.executable} -c"
    scripts["trtexec"] = f'{python} "{start}target.trtexec(sys.argv[1:])" "$@"'
    scripts["python3"] = f'{python} "{start}{run_file}" "$@"'
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def run_script(folder, name, *arguments):
    """Run an exported script in this process, with no narrowgauge. It gives the exit status."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        for module in [each for each in sys.modules if each.partition(".")[0] == "narrowgauge"]:
            patch.setitem(sys.modules, module, None)
        try:
            runpy.run_path(str(folder / name), run_name="__main__")
        except SystemExit as ended:
            return ended.code
        finally:
            for module in list(sys.modules):
                if module.partition(".")[0] in ("infer", "resize", "narrowgauge_runner"):
                    del sys.modules[module]
    return 0


def nvinfer_settings(text):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    for group in parser.sections():
        assert set(parser[group]) <= set(NVINFER_KEYS[group].split())
    return parser


def nvinfer_input(settings, rgb):
    """The tensor for pixels of the right size: `factor * (x - offsets)`, by nvinfer's manual."""
    keys = settings["property"]
    channels, height, width = map(int, keys["infer-dims"].split(";"))
    assert rgb.shape == (height, width, channels)
    fed = rgb[..., ::-1] if keys["model-color-format"] == "1" else rgb
    values = keys.getfloat("net-scale-factor") * (fed - np.array(keys["offsets"].split(";"), float))
    return np.float32(values if keys["network-input-order"] == "1" else values.transpose(2, 0, 1))


def parsed_boxes(rows, settings):
    """One image's objects as class, score, left, top, width and height in the input's pixels.

    This is what nvdsparsebbox_Yolo.cpp in DeepStream-Yolo (2ccf529) reads from the first output,
    and what nvinfer's clustering then keeps.
    """
    import cv2

    keys, by_class = settings["property"], settings["class-attrs-all"]
    assert (rows.dtype, rows.shape[1]) == (np.float32, 6)
    assert 0 <= rows[:, 5].min() <= rows[:, 5].max() < keys.getint("num-detected-classes")
    _, height, width = map(int, keys["infer-dims"].split(";"))
    rows = rows[rows[:, 4] >= by_class.getfloat("pre-cluster-threshold")]
    corners = rows[:, :4].clip(0, [width, height] * 2)
    found = np.column_stack(
        [rows[:, 5], rows[:, 4], corners[:, :2], corners[:, 2:] - corners[:, :2]]
    )
    found = found[(found[:, 4:] >= 1).all(axis=1)]
    if keys["cluster-mode"] == "4":
        return found
    overlap = by_class.getfloat("nms-iou-threshold")
    kept = cv2.dnn.NMSBoxesBatched(found[:, 2:], found[:, 1], found[:, 0].astype(int), 0, overlap)
    return found[np.array(kept, int)]


def triton_config(path):
    """The file, parsed by the schema in NVIDIA's own client, which refuses any unknown field."""
    schema = Path(sys.prefix) / "bindings/triton/tritonclient/grpc/model_config_pb2.py"
    if not schema.is_file():
        pytest.skip("needs Triton's schema; run tools/fetch_bindings.py")
    spec = importlib.util.spec_from_file_location("model_config_pb2", schema)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    config = text_format.Parse(path.read_text(), module.ModelConfig())
    assert config.name == path.parent.name
    tensors = {
        each.name: (module.DataType.Name(each.data_type), list(each.dims))
        for each in (*config.input, *config.output)
    }
    return config, tensors


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}
