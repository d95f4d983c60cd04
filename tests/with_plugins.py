"""Models that have plugins, and libraries for them."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import RESIDUAL, onnx_proto, residual_weights, run

NMS_OUTPUTS = ["num_dets", "det_boxes", "det_scores", "det_classes"]


def compiled(path, runtime, number=1):
    """Squash for ONNX_RUNTIME or TENSORRT. Another number gives another library."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    source = Path(__file__).parent / "plugins/squash.c"
    run("gcc", "-shared", "-fPIC", f"-DFOR_{runtime}={number}", "-o", path, source)
    return path


def squashing(operator="vendor.Squash", weights=None, batch="N", functions=""):
    """The residual model, with this operator between its two convolutions."""
    text = RESIDUAL.replace("block_input = Relu(a)", f"[squash] block_input = {operator}(a)")
    text = text.replace("[N,", f"[{batch},") + functions
    return onnx_proto(text, **(weights or residual_weights()))


def plugin_of(path, name="squash"):
    """The node, in a graph with no function that TensorRT would build in its place."""
    proto = onnx.load(path)
    assert not proto.functions
    (node,) = (node for node in proto.graph.node if node.name == name)
    return node


def with_nms(proto, operator, domain, **attributes):
    """A YOLOv8 with a plugin after its table of boxes and scores, as exporters append it."""
    make = onnx.helper.make_node
    graph = proto.graph
    classes = graph.output[0].type.tensor_type.shape.dim[1].dim_value - 4
    corners = np.float32([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    constants = {"parts": np.array([4, classes]), "to_corners": corners, "axis": np.array([2])}
    graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    graph.node.append(make("Transpose", [graph.output[0].name], ["rows"], perm=[0, 2, 1]))
    graph.node.append(make("Split", ["rows", "parts"], ["boxes", "scores"], axis=2))
    boxes = "boxes"
    if operator != "EfficientNMS_TRT":
        graph.node.append(make("MatMul", ["boxes", "to_corners"], ["corners"]))
        graph.node.append(make("Unsqueeze", ["corners", "axis"], [boxes := "shared"]))
    plugin = make(operator, [boxes, "scores"], NMS_OUTPUTS, "nms", domain=domain, **attributes)
    graph.node.append(plugin)
    whole, single = onnx.TensorProto.INT32, onnx.TensorProto.FLOAT
    del graph.output[:]
    for name, kind in zip(NMS_OUTPUTS, (whole, single, single, whole), strict=True):
        graph.output.append(onnx.helper.make_tensor_value_info(name, kind, None))
    return proto
