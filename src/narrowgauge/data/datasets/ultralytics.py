"""`dataset=ultralytics`: the `data.yaml` that a YOLO was trained with."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, typed_path
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.common.setting_types import SPLITS, Location, Split
from narrowgauge.data.dataset import Dataset, Labelling, SampleSet
from narrowgauge.data.datasets.detection_dataset import Detection
from narrowgauge.data.files.locating import in_any_case
from narrowgauge.data.labels.data_yaml import names_in_order, read_data_yaml


def _keypoint_shape(path: Path, shape: Any) -> tuple[int, Literal[2, 3]] | None:
    match shape:
        case None:
            return None
        case [str(count), "2" | "3" as width] if count.isdecimal() and int(count):
            return int(count), 2 if width == "2" else 3
    raise NarrowgaugeError(
        f"{path}: `kpt_shape` is {shape}. Write [keypoints, 2] or [keypoints, 3]."
    )


def _located(path: Path, root: str, key: str, entry: str) -> Path:
    """Where an entry of data.yaml lies.

    Ultralytics starts a relative `path` from a folder in its own settings, which data.yaml usually
    lies in, beside or below. Roboflow writes `../train/images` for a folder beside the file.
    """
    here = path.parent
    root, entry = (text.replace("\\", "/") for text in (root, entry))
    roots = [start / typed_path(root) for start in (here, here.parent, here / "datasets")]
    entries = (entry, entry.removeprefix("../"))
    tried = [start / each for start in (*roots, here) for each in entries]
    found = next(filter(Path.exists, map(in_any_case, tried)), None)
    if found is None:
        raise NarrowgaugeError(
            f"{path}: `{key}` names {tried[0]}, which does not exist. Set `path` in that file to "
            "the dataset's folder, as seen from the file."
        )
    return found


@dataclass(frozen=True)
class Ultralytics(Dataset):
    path: Location
    evaluation_split: Literal["val", "test"] = "val"

    def splits(self) -> list[Split]:
        return list(SPLITS)

    def labelling(self, split: Split) -> Labelling:
        return Labelling("boxes")

    def _parts(self, split: Split) -> list[Detection]:
        """A dataset for each of the folders or lists that make up the split."""
        path = existing(self.path, "dataset.path")
        if path.is_dir():
            raise NarrowgaugeError(
                f"dataset.path: {path} is a folder. Give its data.yaml; for a classifier's "
                "folders, use dataset=images."
            )
        content = read_data_yaml(path)
        key = "train" if split == "calibration" else self.evaluation_split
        listed = content.get(key) or (content.get("validation") if key == "val" else None)
        entries = [listed] if isinstance(listed, str) else listed
        root = content.get("path") or ""
        if not (entries and all(isinstance(each, str) for each in (root, *entries))):
            raise NarrowgaugeError(f"{path} has no `{key}`. Give it a folder or a list of images.")
        shape = _keypoint_shape(path, content.get("kpt_shape"))
        places = (Location(str(_located(path, root, key, entry))) for entry in entries)
        return [Detection(place, place, keypoint_shape=shape) for place in places]

    def local_files(self, split: Split) -> Iterator[Path]:
        yield Path(self.path)
        for part in self._parts(split):
            yield from part.local_files(split)

    def read(self, split: Split, fetched: Path) -> SampleSet:
        return self.read_for(ModelInputs({}), split, fetched)

    def read_for(self, inputs: ModelInputs, split: Split, fetched: Path) -> SampleSet:
        path = Path(self.path)
        parts = [part.read_for(inputs, split, fetched) for part in self._parts(split)]
        samples = [sample for part in parts for sample in part.samples]
        if any(sample.boxes is None for sample in samples):  # calibration went on without some
            samples = [replace(sample, boxes=None, outlines=None) for sample in samples]
        names = names_in_order(path, read_data_yaml(path))
        return replace(parts[0], samples=samples, classes=names or parts[0].classes)
