"""Labels that could be read in two ways are read in the right one, or refused with the cause."""

import zipfile
from collections import Counter

import numpy as np
import pytest
from helpers import batch_bytes, pixels, refused, save_image

from narrowgauge.commands.inspection import inspect_file
from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.datasets.arrays import Arrays
from narrowgauge.data.datasets.batch_dataset import Batches
from narrowgauge.data.datasets.detection_dataset import Detection
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.files.image_list import read_image_list
from narrowgauge.data.files.image_tree import read_image_tree
from narrowgauge.data.files.images import load_image
from narrowgauge.data.labels.classes import read_classes
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.sample_tensors import SampleDecoder
from narrowgauge.data.selection import Draw

IMAGE = pixels(4, 4, 3)


def write(path, text):
    path.write_text(text)
    return path


def objects(folder, rows, keypoints=None, **settings):
    """The box and outline of each row, each of which labels an image of its own."""
    for number, row in enumerate(rows):
        write(save_image(folder / f"{number}.png", IMAGE).with_suffix(".txt"), row)
    dataset = Detection(evaluation=str(folder), **settings)
    samples = dataset.read_for(ModelInputs({}, keypoints=keypoints), "evaluation", folder).samples
    return [(each.boxes[0], each.outlines[0]) for each in samples]


BOX = "0 0.5 0.75 0.25 0.125"
POINTS = f"{BOX} 0.4 0.7 0.6 0.8"
SEEN, UNSEEN = f"{BOX} 0.4 0.7 2 0.6 0.8 2", f"{BOX} 0 0 0 0 0 0"


@pytest.mark.parametrize(
    ("rows", "known"),
    [
        ([POINTS, BOX], {"keypoints": 2}),
        ([POINTS], {"keypoint_shape": (2, 2)}),
        ([SEEN, UNSEEN], {"keypoints": 2}),
        ([SEEN, UNSEEN], {}),
    ],
)
def test_keypoints_are_no_polygons(tmp_path, rows, known):
    found = objects(tmp_path, rows, **known)
    assert {box[1:5] for box, _ in found} == {(0.375, 0.6875, 0.25, 0.125)}
    assert found[0][1].keypoints == (0.4, 0.7, 2, 0.6, 0.8, 2)
    assert not any(outline.polygons for _, outline in found)


def test_keypoints_that_nothing_announces_are_refused(tmp_path):
    with refused("2 keypoints, or polygons", "dataset.keypoint_shape=[2,2]"):
        objects(tmp_path, [POINTS] * 4)


def test_a_row_that_lacks_a_keypoint_is_refused(tmp_path):
    with refused("1.txt, line 1", "all 3 keypoints"):
        objects(tmp_path, [f"{POINTS} 0.5 0.7", POINTS], keypoint_shape=(3, 2))


@pytest.mark.parametrize("corners", [3, 4, 5, 8])
def test_polygons_with_as_many_corners_each_stay_polygons(tmp_path, corners):
    random = np.random.default_rng(corners)
    rows = []
    for _ in range(9):
        angles = random.uniform(0, 7) + np.linspace(0, 2 * np.pi, corners, endpoint=False)
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) * random.uniform(0.02, 0.2)
        rows.append(" ".join(map(str, [0, *(ring + random.uniform(0.2, 0.8, 2)).ravel()])))
    assert all(outline.polygons for _, outline in objects(tmp_path, rows))


def listed(folder, text, classes=(), **options):
    return read_image_list(write(folder / "list.csv", text), classes, **options)


@pytest.mark.parametrize(
    "columns", ["label,label", "label,class", "coarse_label,fine_label", "Target,Category"]
)
def test_two_label_columns_that_differ_are_refused(tmp_path, columns):
    text = f"path,{columns}\na.png,0,0\nb.png,1,2"
    with refused("list.csv, line 1", *columns.split(",")):
        listed(tmp_path, text)
    assert len(listed(tmp_path, text, with_labels=False)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "path,class_name,class_id\na.png,dog,3\nb.png,ant,0",
        "path,class_name,class_id\na.png,crane,3\nb.png,crane,0",
        "path,label,class\na.png,,3\nb.png,,0",
        "label;class;file\n3;3;a.png\n0;0;b.png",
        "left right label\na.png c.png 3\nb.png d.png 0",
    ],
)
def test_label_columns_that_agree_are_one(tmp_path, text):
    assert [(s.name, s.label) for s in listed(tmp_path, text)] == [("a.png", 3), ("b.png", 0)]


@pytest.mark.parametrize(
    "text",
    [
        'a.png,so, "one"',
        'path,text\na.png,"so, ""one"""',
        'left,right,text\na.png,b.png,so, "one"',
        'id,left,caption,right\n7,a.png,"so, ""one""",b.png',
        'said;left;right\nso, "one";a.png;b.png',
    ],
)
def test_texts_stay_whole_beside_any_images(tmp_path, text):
    (sample,) = listed(tmp_path, text, as_text=True)
    assert (sample.name, sample.text) == ("a.png", 'so, "one"')


def evaluation(folder, path, **settings):
    dataset = Images(evaluation=str(path), **settings)
    (folder / "fetched/evaluation").mkdir(parents=True)
    dataset.fetch(folder / "fetched")
    return dataset.read("evaluation", folder / "fetched/evaluation").samples


def test_texts_that_are_asked_for_must_be_there(tmp_path):
    with refused("has no texts"):
        evaluation(tmp_path, write(tmp_path / "a.csv", "left,right\na.png,b.png"), labels="text")


@pytest.mark.parametrize(("header", "inputs"), [("left,right", "x"), ("a,b,c", "xy")])
def test_more_images_than_inputs_are_refused(tmp_path, header, inputs):
    save_image(tmp_path / "a.png", IMAGE)
    (sample,) = listed(tmp_path, f"{header}\na.png" + ",a.png" * len(inputs))
    decoder = SampleDecoder(
        Recipe(), ModelInputs(dict.fromkeys(inputs, ModelInput(3, 4, 4))), False
    )
    with refused(header.replace(",", ", "), f"takes {len(inputs)}"):
        decoder.tensors(sample)


def with_masks(folder, header, inputs, *rows):
    dataset = Images(evaluation=str(write(folder / "list.csv", "\n".join([header, *rows]))))
    (folder / "evaluation").mkdir()
    dataset.fetch(folder)
    model = ModelInputs(dict.fromkeys(inputs, ModelInput(3, 4, 4)))
    return dataset, dataset.read_for(model, "evaluation", folder / "evaluation").samples


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image,mask", "{},{}"),
        ("image mask", "{} {}"),
        ("Mask_File;Photo_File", "{1};{0}"),
        (",input,target,note", "7,{},{},x"),
        ("lr\thr", "{}\t{}"),
    ],
)
def test_a_lists_column_of_masks_is_its_targets(tmp_path, header, row):
    rows = [row.format("a.png", ""), row.format("b.png", "masks/2.png")]
    dataset, samples = with_masks(tmp_path, header, "x", *rows)
    mask = tmp_path / "masks/2.png"
    pairs = [(each.source.name, each.target) for each in samples]
    assert pairs == [("a.png", None), ("b.png", mask)]
    assert mask in dataset.files_behind("evaluation", Draw(1, 0))


def test_a_mask_that_the_model_takes_is_an_input(tmp_path):
    _, (sample,) = with_masks(tmp_path, "image,mask", ["image", "mask"], "a.png,b.png")
    assert (sample.target, sample.inputs["mask"].name) == (None, "b.png")


@pytest.mark.parametrize("header", ["image,thumbnail,note", "image,mask,label"])
def test_a_column_of_images_that_is_not_used_is_named(tmp_path, caplog, header):
    _, (sample,) = with_masks(tmp_path, header, "x", "a.png,b.png,3")
    assert (sample.name, sample.target) == ("a.png", None)
    assert ", ".join(header.split(",")[:2]) in caplog.text


@pytest.mark.parametrize("line", ["a.jpg a.png", '"a.jpg","a.png"', "a.jpg;a.png;3"])
def test_several_images_a_line_need_a_header(tmp_path, line):
    with refused("line 1", "several images", "image,mask"):
        listed(tmp_path, line)


def test_classes_that_are_called_by_numbers(tmp_path):
    coins = ["1", "2", "5"]
    assert [each.label for each in listed(tmp_path, "a.png,5\nb.png,1", coins)] == [2, 0]
    assert [each.label for each in listed(tmp_path, "a.png,0\nb.png,1", coins)] == [0, 1]
    with refused("numbers of the classes, or their names"):
        listed(tmp_path, "a.png,2\nb.png,1", coins)
    for label in range(3):
        save_image(tmp_path / f"tree/{label}/a.png", IMAGE)
    assert [each.label for each in read_image_tree(tmp_path / "tree", coins)] == [0, 1, 2]


def test_a_name_that_two_classes_have_is_refused(tmp_path):
    classes = ["crane", "dog", "crane"]
    assert listed(tmp_path, "a.png,dog", classes)[0].label == 1
    with refused("classes 0 and 2"):
        listed(tmp_path, "a.png,crane", classes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,name,count\n1,cat,40\n2,dog,7"),
        ("a.csv", "0,cat\n1,dog"),
        ("a.txt", "0: cat\n1: dog"),
        ("a.txt", "name\tid\ncat\t0\ndog\t1"),
        ("a.yaml", "nc: 2\nnames: ['cat ', dog]"),
    ],
)
def test_numbered_classes(tmp_path, name, text):
    assert read_classes(write(tmp_path / name, text)) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "id,name\n0,cat\n1,dog\n3,ant", "id 3 where 2 is due"),
        ("a.csv", ",name,Class ID\n0,cat,1\n1,dog,3", "id 3 where 2 is due"),
        ("a.csv", "label;name\n0;cat\n1;\n2;ant", "id 2 where 1 is due"),
        ("a.csv", "index,name\n0,cat\n0,dog", "id 0 where 1 is due"),
        ("a.txt", "0,cat\n2,dog", "id 2 where 1 is due"),
        ("a.yaml", "names:\n  0: cat\n  0: dog", "`0` is given twice"),
        ("a.yaml", "nc: 2\nnames: [cat, dog, ant]", "`nc` is 2"),
    ],
)
def test_classes_whose_numbers_do_not_add_up_are_refused(tmp_path, name, text, cause):
    with refused(name, cause):
        read_classes(write(tmp_path / name, text))


def test_a_video_is_called_a_video(tmp_path):
    (video := tmp_path / "clip").write_bytes(b"\0\0\0\x18ftypisom\xff")
    with refused("clip is a video", "suffix"):
        evaluation(tmp_path, video)
    with refused("video"):
        load_image(video)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.jpg", "single image"), ("a.npz", "dataset=arrays"), ("a.7z", "unpack")]
)
def test_another_file_in_place_of_a_list_is_named(tmp_path, name, cause):
    (tmp_path / name).write_bytes(b"\xff\0\0\0")
    with refused(name, cause):
        evaluation(tmp_path, tmp_path / name)


def test_a_size_past_the_limit_is_refused_before_anything_is_made():
    with refused("preprocess.size", "100000x100000", "80,000,000"):
        Recipe("stretch", 100_000)


def test_an_archives_list_stays_inside_it(tmp_path):
    outside = save_image(tmp_path / "private.png", IMAGE)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(outside, "a.png")
        archive.writestr("list.txt", f"a.png\n{outside}")
    with refused("line 2", "outside its archive"):
        evaluation(tmp_path, tmp_path / "a.zip")


def test_saving_pictures_replaces_no_other_file(tmp_path):
    (path := tmp_path / "a.batch").write_bytes(batch_bytes(np.arange(8.0).reshape(2, 1, 2, 2)))
    own = write(tmp_path / "a_1.png", "mine")
    with refused("a_1.png"):
        inspect_file(path, tmp_path, 2, "png", None)
    assert (own.read_text(), sorted(tmp_path.iterdir())) == ("mine", [path, own])
    inspect_file(path, tmp_path, 2, "png", None, force=True)
    inspect_file(path, tmp_path, 2, "png", None)


def test_the_first_samples_drawn_are_a_fair_share_of_a_sorted_set(tmp_path):
    tensors = np.arange(4.0).repeat(100).reshape(-1, 1, 1, 1)
    np.save(tmp_path / "a.npy", tensors)
    (tmp_path / "a.batch").write_bytes(batch_bytes(tensors))
    for dataset in (Arrays(str(tmp_path / "a.npy")), Batches(str(tmp_path / "a.batch"))):
        drawn = Draw(512, 0).of(dataset.read("calibration", tmp_path).samples)
        counts = Counter(each.source().item() for each in drawn[:64])
        assert all(8 <= counts[kind] <= 24 for kind in range(4))
