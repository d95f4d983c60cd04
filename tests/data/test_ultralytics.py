import numpy as np
import onnx
import pytest
from helpers import onnx_proto, pixels, refused, save_image
from projects import change, project_of, repro, summary

from narrowgauge.commands.current import configuration
from narrowgauge.data.dataset import Box
from narrowgauge.data.datasets.ultralytics import Ultralytics

NAMES = "names: [cat, no]\n"


@pytest.fixture
def folder(tmp_path):
    for split in ("train", "valid"):
        save_image(tmp_path / f"pets/{split}/images/{split}.png", pixels(16, 32, 3))
        (tmp_path / f"pets/{split}/labels").mkdir()
        (tmp_path / f"pets/{split}/labels/{split}.txt").write_text("1 .5 .5 .5 .5\n")
    (tmp_path / "pets/val.txt").write_text("./valid/images/valid.png\n")
    (tmp_path / "pets/data.yaml").write_text(f"train: train/images\nval: valid/images\n{NAMES}")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pets/data.yaml", f"train: ../train/images\nval: ../valid/images\nnc: 2\n{NAMES}"),
        ("data.yaml", "path: pets\ntrain: train\nval: val.txt\ntest:\nnames:\n  1: no\n  0: cat"),
        ("pets/a.yml", f"path: ../datasets/pets\ntrain: [train]\nval: valid\\images\n{NAMES}"),
    ],
)
def test_data_yaml_as_tools_write_it(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    for split, stem in (("calibration", "train"), ("evaluation", "valid")):
        found = Ultralytics(str(folder / name)).read(split, None)
        (sample,) = found.samples
        assert (sample.source.stem, sample.boxes) == (stem, (Box(1, 0.25, 0.25, 0.5, 0.5),))
        assert found.classes == ["cat", "no"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("train: train\n", "has no `val`"),
        ("val: gone\n", "gone, which does not exist"),
        ("val: valid\nnames: {0: cat, 2: dog}", "without gaps"),
        ("val: valid\nkpt_shape: [17]", "kpt_shape"),
        ("val: valid\n\tnames: []", "line 2"),
        ("", "is no data.yaml"),
    ],
)
def test_a_faulty_data_yaml_is_named(folder, text, expected):
    (folder / "pets/data.yaml").write_text(text)
    with refused("data.yaml", expected):
        Ultralytics(str(folder / "pets/data.yaml")).read("evaluation", None)


METADATA = {"stride": "32", "task": "detect", "imgsz": "[32, 32]", "names": "{0: 'cat', 1: 'no'}"}


@pytest.mark.parametrize(("shape", "batch"), [("1,3,32,32", 1), ("batch,3,height,width", 0)])
def test_an_export_sets_the_recipe_and_thresholds_and_keeps_its_metadata(
    folder, monkeypatch, shape, batch
):
    """Whatever it sees, the model finds the labelled box, with a score that only 0.001 keeps."""
    text = f"""g (float[{shape}] images) => (float[{shape.split(",")[0]},6,8] output0) {{
        a = Conv(images, w)  p = GlobalMaxPool(a)  s = Squeeze(p, three)  y = Mul(s, tiny)
        output0 = Add(y, table) }}"""
    table = np.zeros((6, 8), np.float32)
    table[:, 0] = [16, 16, 16, 8, 0, 0.003]
    weights = {"w": np.ones((6, 3, 1, 1), "f4"), "tiny": np.float32(1e-4), "table": table}
    model = onnx_proto(text, three=[3], **weights)
    onnx.helper.set_model_props(model, METADATA)
    project = project_of(folder, model, "dataset=ultralytics", "dataset.path=pets/data.yaml")
    repro(project)
    assert [row["map"] for row in summary(project).values()] == [100] * 3
    for precision in summary(project):
        made = onnx.load(project / f"artifacts/onnx/{precision}.onnx")
        metadata = {each.key: each.value for each in made.metadata_props}
        metadata.pop("narrowgauge_sha256", None)  # which marks a graph as ours
        assert metadata == METADATA
        sizes = [size.dim_value for size in made.graph.input[0].type.tensor_type.shape.dim]
        assert sizes == [batch, 3, 32, 32]

    monkeypatch.chdir(project)
    assert configuration().sections["preprocess"].target.pad == 114
    change(project, detection={"nms_iou": 0.5})
    settings = configuration().sections["detection"].shared
    assert (settings.least_score, settings.nms_iou) == (0.001, 0.5)
