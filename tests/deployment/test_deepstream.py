import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import onnx_proto, pixels
from predicted import CORNERS, LAYOUTS, SIZE, among
from target import nvinfer_input, nvinfer_settings, parsed_boxes

from narrowgauge.backends.session import Session
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.model_input import ModelInput, ModelInputs, OtherInput
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.recipe import Recipe
from narrowgauge.deployment.deepstream import Nvinfer, key_file
from narrowgauge.deployment.labels import class_labels
from narrowgauge.evaluation.task import BatchOutputs
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.outputs import Outputs


def nvinfer_for(recipe, image, task=None, arrays=None, facts=None, others=None, **manifest):
    feed = {"x": np.zeros((1, *image.shape), "f4")}
    manifest = Manifest(names=["one"], **manifest)
    outputs = BatchOutputs(arrays or {}, None, manifest, range(1), feed, GraphFacts(**facts or {}))
    inputs = ModelInputs({"x": image}, others or {})
    return Nvinfer(recipe, inputs, (task or Outputs()).suited_to(outputs), outputs)


def settings_of(nvinfer, classes=3):
    return nvinfer_settings(key_file(nvinfer.settings("int8", "int8", 1, classes, None)))


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("std", [0.25, (0.2, 0.3, 0.4)])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_the_model_gets_the_recipes_tensor(channels, std, layout):
    recipe = Recipe("stretch", mean=(0.1, 0.5, 0.7), std=std, channels=channels)
    image = ModelInput(3, 4, 5, layout)
    nvinfer = nvinfer_for(recipe, image)
    shape = ",".join(map(str, image.shape))
    model = onnx_proto(f"g (float[N,{shape}] x) => (float[N,{shape}] y) {{ y = Neg(x) }}")
    session = Session(nvinfer.graph(ir.from_proto(model)))
    fed = nvinfer_input(settings_of(nvinfer), pixels(4, 5, 3))[None]
    wanted = recipe.tensor(pixels(4, 5, 3), image)[None]
    np.testing.assert_allclose(-session.run({session.inputs[0].name: fed})["y"], wanted, atol=1e-5)
    np.testing.assert_allclose(nvinfer.feed({"x": wanted})[session.inputs[0].name], fed, atol=1e-5)
    assert nvinfer.needs_own_graph == (std != 0.25)


@pytest.mark.parametrize(
    ("resize", "interpolation", "wanted"),
    [
        ("letterbox", "opencv_linear", ["1", "1", "1"]),
        ("stretch", "pillow_bicubic", ["2", "0", "0"]),
        ("stretch", "nearest", ["0", "0", "0"]),
    ],
)
def test_the_filter_and_the_letterbox(resize, interpolation, wanted):
    """The filters' numbers are those of NvBufSurfTransform_Inter in nvbufsurftransform.h."""
    nvinfer = nvinfer_for(Recipe(resize, interpolation=interpolation), ModelInput(3, 4, 5))
    keys = settings_of(nvinfer)["property"]
    names = ("scaling-filter", "maintain-aspect-ratio", "symmetric-padding")
    assert [keys[name] for name in names] == wanted
    assert (keys["network-type"], keys["output-tensor-meta"]) == ("100", "1")
    assert ("preprocess.pad=0" in " ".join(nvinfer.differences())) == (resize == "letterbox")


def test_a_recipe_that_nvinfer_cannot_follow_says_why():
    first, second = nvinfer_for(
        Recipe("centre_crop"), ModelInput(3, 4, 5, dtype="uint8")
    ).obstacles()
    assert ("crop" in first, "uint8" in second) == (True, True)


def giving(arrays, opset, inputs="", nodes=""):
    """A model whose outputs are these, for each sample of any batch."""
    kinds = {name: "int64" if each.dtype.kind == "i" else "float" for name, each in arrays.items()}
    outputs = ", ".join(f"{kind}[] {name}" for name, kind in kinds.items())
    nodes += " shape = Shape<end=1>(x) "
    constants = {}
    for name, array in arrays.items():
        constants |= {f"{name}_one": array, f"{name}_rest": list(array.shape[1:])}
        nodes += f"{name}_shape = Concat<axis=0>(shape, {name}_rest) "
        nodes += f"{name} = Expand({name}_one, {name}_shape) "
    text = f"g (float[N,3,{SIZE[1]},{SIZE[0]}] x{inputs}) => ({outputs}) {{ {nodes} }}"
    return ir.from_proto(onnx_proto(text, opset, **constants))


@pytest.mark.parametrize("opset", [17, 19])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_parser_finds_the_dog_in_each_layout(layout, opset):
    arrays, facts = LAYOUTS[layout]
    nvinfer = nvinfer_for(
        Recipe("stretch"), ModelInput(3, *SIZE[::-1]), BoxDetection(), arrays, facts
    )
    if layout == "indexed_rows":
        nvinfer = nvinfer_for(
            Recipe(), ModelInput(3, 8, 8), BoxDetection(), arrays, facts | {"data_sized": {"y"}}
        )
        assert "without NMS" in nvinfer.obstacles()[0]
        return
    graph = nvinfer.graph(giving(arrays, opset))
    onnx.checker.check_model(ir.to_proto(graph), full_check=True)
    (rows,) = Session(graph).run({"x": np.zeros((2, 3, *SIZE[::-1]), "f4")}).values()
    assert list(graph.graph.outputs[0].shape)[1:] == list(rows.shape[1:])
    labels = class_labels(nvinfer.task, nvinfer.outputs, ["cat", "dog"], 0)
    found = parsed_boxes(rows[1], settings_of(nvinfer, len(labels)))
    np.testing.assert_allclose(found, [[1, 0.8, 20, 30, 40, 60]], rtol=1e-5)
    assert nvinfer.labels_text(labels).startswith("cat\ndog\n")


def test_a_size_that_the_model_is_told_becomes_the_inputs_own():
    text = """g (float[N,3,100,200] x, int64[N,2] size)
        => (int64[] labels, float[] boxes, float[] scores) {
        sides = Cast<to=1>(size)  twice = Concat<axis=1>(sides, sides)  row = Unsqueeze(twice, one)
        boxes = Mul(row, fractions)  zero = ReduceMax<axes=[2,3], keepdims=0>(x)
        nothing = ReduceMax<axes=[1]>(zero)  scores = Add(nothing, score)
        shifted = Sub(scores, score)  labels = Cast<to=7>(shifted) }"""
    fractions = among(np.divide(CORNERS, SIZE * 2))
    model = ir.from_proto(onnx_proto(text, one=[1], fractions=fractions, score=among(0.8)))
    arrays = Session(model).run({"x": np.zeros((1, 3, 100, 200)), "size": np.array([[640, 480]])})
    others = {"size": OtherInput((2,), "int64", "width_height")}
    nvinfer = nvinfer_for(Recipe(), ModelInput(3, 100, 200), BoxDetection(), arrays, None, others)
    (rows,) = Session(nvinfer.graph(model)).run({"x": np.zeros((3, 3, 100, 200))}).values()
    np.testing.assert_allclose(rows[:, 0], [[*CORNERS, 0.8, 0]] * 3, rtol=1e-5)


def test_classes_that_are_cocos_ids_get_their_names():
    logits = np.zeros((1, 12, 92), np.float32)
    logits[0, :, -1] = 20
    arrays = {"logits": logits, "pred_boxes": among([0.5] * 4)}
    classes = [f"name{label}" for label in range(80)]
    image = ModelInput(3, 8, 8)
    nvinfer = nvinfer_for(Recipe(), image, BoxDetection(), arrays, boxes=[[]], classes=classes)
    labels = class_labels(nvinfer.task, nvinfer.outputs, classes, 0)
    assert (len(labels), labels[11:14]) == (91, ["name10", "12", "name11"])
