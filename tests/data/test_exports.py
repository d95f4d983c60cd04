"""Datasets as labelling tools export them, on any system."""

import json

import numpy as np
import pytest
from helpers import pixels, refused, save_image
from predicted import scored

from narrowgauge.data.dataset import Box
from narrowgauge.data.datasets.detection_dataset import Detection
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.files.image_list import read_image_list
from narrowgauge.data.labels.classes import read_classes
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.settings import DetectionSettings

IMAGE = pixels(10, 20, 3)
BOX = Box(1, 0.1, 0.2, 0.5, 0.5)
CATEGORIES = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)


def coco(name="a.png", categories=CATEGORIES, **annotation):
    image = {"id": 7, "file_name": name, "width": 20, "height": 10}
    dog = {"image_id": 7, "category_id": 2, "bbox": [2, 2, 10, 5], **annotation}
    return json.dumps({"images": [image], "annotations": [dog], "categories": categories})


def evaluation(path, **settings):
    return Detection(evaluation=str(path), **settings).read("evaluation", None)


@pytest.mark.parametrize(
    ("file", "name", "image"),
    [
        ("valid/_annotations.coco.json", "a.png", "valid/a.png"),  # Roboflow
        ("result.json", "images/a.png", "images/a.png"),  # Label Studio
        ("result.json", "images\\a.png", "images/a.png"),
        ("result.json", "/data/upload/3/f00-a%20b.png", "images/f00-a b.png"),
        ("annotations/instances_default.json", "a.png", "images/a.png"),  # CVAT
        ("annotations/instances_Test.json", "day/a.png", "images/Test/day/a.png"),
        ("result.json", "Images/A.PNG", "images/a.png"),
        ("result.json", "caf\u00e9.png", "cafe\u0301.png"),
    ],
)
def test_where_a_coco_files_images_are(tmp_path, file, name, image):
    save_image(tmp_path / image, IMAGE)
    (sample,) = evaluation(write(tmp_path / file, coco(name))).samples
    assert sample.source.samefile(tmp_path / image)
    assert sample.boxes == (BOX,)


@pytest.mark.parametrize(
    "annotation",
    [
        {"bbox": ["2", "2.0", "10", "5"], "image_id": "7", "category_id": 2.0, "iscrowd": "0"},
        {"bbox": [], "segmentation": [[2, 2, 12, 2, 12, 7]]},
    ],
)
def test_numbers_as_text_and_a_polygon_alone(tmp_path, annotation):
    text = coco(**annotation).replace('"width": 20', '"width": "20"')
    (sample,) = evaluation(write(tmp_path / "a.json", text)).samples
    assert sample.boxes == (pytest.approx(BOX),)


def test_categories_are_matched_by_name(tmp_path, caplog):
    def label(*classes, text=None):
        names = write(tmp_path / "names.txt", "\n".join(classes)) if classes else None
        found = evaluation(write(tmp_path / "a.json", text or coco()), classes=names)
        return found.classes[found.samples[0].boxes[0].label], found.samples[0].boxes[0].label

    assert label("Dog", "bird", "cat") == ("Dog", 0)
    children = [each | {"supercategory": "pets"} for each in CATEGORIES]
    roboflow = coco(categories=[{"id": 0, "name": "pets", "supercategory": "none"}, *children])
    assert label(text=roboflow) == label("cat", "dog", text=roboflow) == ("dog", 1)
    assert label("pets", "cat", "dog", text=roboflow) == ("dog", 2)
    assert not caplog.text
    assert label("cat", "hound") == ("hound", 1)
    assert "matched by their place: dog" in caplog.text
    with refused("does not name: dog"):
        label("hound", "cat")


def test_a_model_that_names_its_classes_is_matched_by_them():
    rows = np.zeros((1, 10, 6), np.float32)
    rows[0, 0] = [10, 20, 60, 70, 0.9, 2]
    task = BoxDetection(DetectionSettings(layout="end_to_end"))
    facts = {"metadata": {"names": "{0: 'bird', 1: 'fish', 2: 'dog', 3: 'cat'}"}}
    labels = {"boxes": [[list(BOX._replace(label=0))]], "classes": ["dog", "cat"]}
    assert scored(task, {"y": rows}, {"y": rows}, facts=facts, **labels)["map"] == 100
    with refused("model.label_offset is 1"):
        scored(task, {"y": rows}, {"y": rows}, facts=facts, offset=1, **labels)


def test_cvats_yolo_list(tmp_path):
    save_image(tmp_path / "obj_train_data/a.png", IMAGE)
    write(tmp_path / "obj_train_data/a.TXT", "1 0.35 0.45 0.5 0.5")
    (sample,) = evaluation(write(tmp_path / "train.txt", "data/obj_train_data/a.png")).samples
    assert sample.boxes == (pytest.approx(BOX),)


def test_what_cannot_be_used_is_named_and_counted(tmp_path, caplog):
    save_image(tmp_path / "images/a.png", IMAGE)
    for name in ("a", "b", "lost"):
        write(tmp_path / f"Labels/{name}.txt", "1 0.35 0.45 0.5 0.5\n" * 2)
    write(tmp_path / "Labels/classes.txt", "cat\ndog")
    write(tmp_path / "images/b.heic", "")
    (sample,) = evaluation(tmp_path / "images").samples
    assert len(sample.boxes) == 1
    assert "format is not read (1): b.heic." in caplog.text
    assert "duplicate rows (1): a.txt." in caplog.text
    assert "label no image (2): b.txt, lost.txt." in caplog.text


def test_a_mask_with_no_image_is_named(tmp_path, caplog):
    for name in ("images/a.png", "masks/a.png", "masks/b.png"):
        save_image(tmp_path / name, IMAGE)
    (fetched := tmp_path / "fetched/evaluation").mkdir(parents=True)
    dataset = Images(None, str(tmp_path / "images"), evaluation_targets=str(tmp_path / "masks"))
    dataset.fetch(fetched.parent)
    assert len(dataset.read("evaluation", fetched).samples) == 1
    assert "belong to no image (1): b.png." in caplog.text


def test_calibration_needs_no_labels(tmp_path):
    save_image(tmp_path / "a.png", IMAGE)
    write(tmp_path / "a.txt", "dog 1 2 3")
    listing = write(tmp_path / "list.csv", "a.png,dog")
    (fetched := tmp_path / "fetched/calibration").mkdir(parents=True)
    Images(listing).fetch(fetched.parent)
    for dataset in (Detection(listing), Images(listing)):
        (sample,) = dataset.read("calibration", fetched).samples
        assert (sample.label, sample.boxes) == (None, None)
    with refused("a.txt, line 1"):
        evaluation(listing)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,predicted_label,label", "a.png,1,2"),
        ("path,superclass,class", "a.png,1,2"),
        ("path,is_labeled,target", "a.png,1,2"),
        ("path,predicted_label,true_label", "a.png,1,2"),
        ("filesize; Image ;Label", "1;a.png;2"),
        ("annotation_id,annotator,choice,id,image,score@1", "9,9,2,9,a.png,0.5"),
    ],
)
def test_an_exact_column_name_wins(tmp_path, header, row):
    write(tmp_path / "list.csv", f"{header}\n{row}")
    (sample,) = read_image_list(tmp_path / "list.csv")
    assert (sample.name, sample.label) == ("a.png", 2)


def test_letter_case_is_ignored_only_where_that_is_unambiguous(tmp_path):
    write(path := tmp_path / "list.csv", "1.png,a\n2.png,A\n3.png,DOG")
    assert [each.label for each in read_image_list(path, [*"ABab", "dog"])] == [2, 0, 4]
    with refused("'DOG' is not a label"):
        read_image_list(path, [*"Aa", "Dog", "dog"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "path: here\nnames:\n  1: 'b, c'\n  0: no"),
        ("data.YML", "nc: 2\nnames: [no, 'b, c']"),
        ("classes.csv", 'Class name,,\r\nno,,\r\n"b, c",,\r\n,,\r\n'),
        ("classes.csv", "sep=;\nclass;name;remark\n0;no;x\n1;b, c;y"),
        ("classes.txt", 'no,\n"b, c",'),
    ],
)
def test_files_of_classes(tmp_path, name, text):
    write(tmp_path / name, text)
    assert read_classes(tmp_path / name) == ["no", "b, c"]


def test_a_table_of_classes_in_another_order_is_refused(tmp_path):
    write(tmp_path / "classes.csv", "id,name\n1,cat\n0,dog")
    with refused("not in the order of its numbers"):
        read_classes(tmp_path / "classes.csv")
