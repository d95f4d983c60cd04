import numpy as np
import onnx
import onnx_ir as ir
import pytest
from helpers import onnx_proto, pixels, run
from predicted import CENTRED, CORNERS, LAYOUTS, SIZE, among
from target import install_programs, nvinfer_input, nvinfer_settings, parsed_boxes

from narrowgauge.backends.session import Session
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.model_input import ModelInput, ModelInputs, OtherInput
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.deployment import parsers
from narrowgauge.deployment.deepstream import Nvinfer
from narrowgauge.deployment.deepstream_keys import key_file
from narrowgauge.deployment.labels import class_labels
from narrowgauge.evaluation.task import BatchOutputs
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.pose import Pose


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
    first, second = nvinfer_for(Recipe("centre_crop"), ModelInput(4, 4, 5)).obstacles()
    assert ("crop" in first, "takes 4" in second) == (True, True)


@pytest.mark.parametrize(
    ("dtype", "nodes"),
    [("float16", "y = Neg(x)"), ("uint8", "h = Cast<to=10>(x) y = Neg(h)")],
)
def test_nvinfer_feeds_and_gets_fp32_whatever_the_model_has(dtype, nodes):
    nvinfer = nvinfer_for(Recipe("stretch", scale=1), ModelInput(3, 4, 5, dtype=dtype))
    assert (nvinfer.obstacles(), nvinfer.needs_own_graph) == ([], True)
    model = onnx_proto(f"g ({dtype}[N,3,4,5] x) => (float16[N,3,4,5] y) {{ {nodes} }}")
    graph = nvinfer.graph(ir.from_proto(model))
    onnx.checker.check_model(ir.to_proto(graph), full_check=True)
    assert {v.dtype for v in (*graph.graph.inputs, *graph.graph.outputs)} == {ir.DataType.FLOAT}
    fed = nvinfer_input(settings_of(nvinfer), pixels(4, 5, 3))[None]
    assert np.array_equal(
        -Session(graph).run({"x": fed})["y"][0], pixels(4, 5, 3).transpose(2, 0, 1)
    )


def giving(arrays, opset, inputs="", nodes=""):
    """A model whose outputs are these, for each sample of any batch."""
    kinds = {name: "int64" if each.dtype.kind == "i" else "float" for name, each in arrays.items()}
    outputs = ", ".join(f"{kind}[] {name}" for name, kind in kinds.items())
    nodes += " shape = Shape<end=1>(x) "
    constants = {}
    for name, array in arrays.items():
        constants |= {f"{name}_one": array, f"{name}_rest": np.int64(array.shape[1:])}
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


def test_rows_beyond_a_detectors_count_get_no_score():
    boxes, scores = np.float32([[CORNERS] * 3]), np.float32([[0.9, 0.8, 0.7]])
    arrays = {"num": np.float32([[2]]), "boxes": boxes, "scores": scores, "classes": 0 * scores}
    image = ModelInput(3, *SIZE[::-1])
    nvinfer = nvinfer_for(Recipe("stretch"), image, BoxDetection(), arrays)
    assert nvinfer.obstacles() == []
    session = Session(nvinfer.graph(giving(arrays, 17)))
    (rows,) = session.run({"x": np.zeros((1, *image.shape), "f4")}).values()
    np.testing.assert_allclose(rows[0, :, 4], [0.9, 0.8, 0])


def in_deepstream(task, arrays, metadata):
    image = ModelInput(3, *SIZE[::-1])
    nvinfer = nvinfer_for(Recipe("stretch"), image, task, arrays, {"metadata": metadata})
    graph = nvinfer.graph(giving(arrays, 17))
    onnx.checker.check_model(ir.to_proto(graph), full_check=True)
    feed = {"x": np.zeros((2, *image.shape), "f4")}
    outputs = Session(graph).run(feed)
    reading = nvinfer.reading(graph)
    sound, dead = (
        [reading.answer({name: each[:1] * factor for name, each in outputs.items()}, feed)]
        for factor in (1, 0)
    )
    assert max(reading.errors(sound, sound).values()) == 0
    assert max(reading.errors(sound, dead).values()) > reading.greatest_limit
    return nvinfer, [outputs[value.name][1] for value in graph.graph.outputs]


@pytest.mark.parametrize("point", [[25, 35, 0.9], [25, 35]])
def test_keypoints_reach_their_parser(point):
    """nvdsparsepose_Yolo.cpp reads corners, a score, and three numbers for each keypoint."""
    table = among([*CENTRED, 0.8, *point, *np.add(point, 1)], count=20)
    table[0, 1, :5] = [-30, 50, 20, 20, 0.7]  # beside the input
    metadata = {"names": "['person']", "kpt_shape": f"[2, {len(point)}]"}
    nvinfer, (rows,) = in_deepstream(Pose(), {"y": table.transpose(0, 2, 1)}, metadata)
    seen = (0.9, 1.9) if point[2:] else (1, 1)
    wanted = [[*CORNERS, 0.8, 25, 35, seen[0], 26, 36, seen[1]]]
    np.testing.assert_allclose(rows[rows[:, 4] > 0.25], wanted, rtol=1e-6)
    keys = settings_of(nvinfer)["property"]
    assert keys["parse-bbox-instance-mask-func-name"] == "NvDsInferParseYoloPose"
    assert (keys["network-type"], keys["output-instance-mask"]) == ("3", "1")
    assert "draws only the boxes" in nvinfer.losses()[0]


@pytest.mark.parametrize("is_channels_last", [False, True])
def test_masks_reach_their_parser_after_nms(is_channels_last):
    """nvdsparseseg_Yolo.cpp reads corners, scores, classes, and a mask that fills each box."""
    cv2 = pytest.importorskip("cv2")
    random = np.random.default_rng(0)
    boxes = np.hstack([random.uniform(30, 70, (60, 2)) * [2, 1], random.uniform(20, 50, (60, 2))])
    labels, scores = random.integers(0, 2, 60), random.uniform(0.3, 1, 60)
    coefficients = random.normal(0, 0.1, (60, 3))
    table = np.hstack([boxes, np.eye(2)[labels] * scores[:, None], coefficients])
    # Each cell has 1, and its centre's x and y from the input's, which bilinear sampling keeps.
    y, x = (np.mgrid[:25, :50] + 0.5) * 4
    prototypes = np.float32([x * 0 + 1, x - 100, y - 50])
    arrays = {
        "y": np.float32([table.T]),
        "p": (prototypes.transpose(1, 2, 0) if is_channels_last else prototypes)[None],
    }
    nvinfer, found = in_deepstream(InstanceSegmentation(), arrays, {"names": "['a', 'b']"})
    corners, confidences, classes, masks = (each[found[1][:, 0] > 0.25] for each in found)
    boxes[:, :2] -= boxes[:, 2:] / 2
    nms_iou = nvinfer.task.reading(nvinfer.outputs).nms_iou
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, labels, 0, nms_iou)
    assert 10 < len(kept) < 60
    np.testing.assert_allclose(confidences[:, 0], scores[kept], rtol=1e-6)
    assert classes[:, 0].tolist() == labels[kept].tolist()
    shares = (np.arange(masks.shape[1]) + 0.5) / masks.shape[1]
    for row, corner, mask in zip(kept, corners, masks, strict=True):
        left, top, width, height = boxes[row]
        np.testing.assert_allclose(corner, [left, top, left + width, top + height], rtol=1e-5)
        across, down = left + shares * width - 100, top + shares[:, None] * height - 50
        logits = coefficients[row] @ np.array([1, across, down], object)
        np.testing.assert_allclose(mask, 1 / (1 + np.exp(-logits)), atol=1e-4)
    assert nvinfer.losses() == []
    assert "Yolo-Seg" in settings_of(nvinfer)["property"]["custom-lib-path"]


def test_the_parser_is_built_at_its_commit_with_no_field_unset(tmp_path, monkeypatch):
    note = 'echo "$(basename "$0") $* $CUDA_VER" >> calls'
    install_programs(tmp_path / "bin", monkeypatch, git=note, make=note)
    source = (tmp_path / parsers.BOXES.library_path).with_name("nvdsparsebbox_Yolo.cpp")
    source.parent.mkdir(parents=True)
    source.write_text("static NvDsInferParseObjectInfo\n  NvDsInferParseObjectInfo b;\n")
    (tmp_path / "parser.sh").write_text(parsers.BOXES.script())
    monkeypatch.setenv("CUDA_VER", "13.0")
    run("sh", tmp_path / "parser.sh")
    assert source.read_text().endswith("Info\n  NvDsInferParseObjectInfo b{};\n")
    git, make = (line.split() for line in (tmp_path / "calls").read_text().splitlines())
    assert (git[3], len(git[4])) == ("checkout", 40)
    assert (tmp_path / make[2], make[3]) == (source.parent, "13.0")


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
