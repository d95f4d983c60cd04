"""What a stage rests on that DVC cannot see: the user's files, and code.

`configure` writes their fingerprints into the stage's file, and the stage takes them again.
"""

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from narrowgauge.backends.plugin_libraries import files_here
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.setting_types import Split
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import local_paths
from narrowgauge.data.dataset import Dataset
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.files.folders import walk
from narrowgauge.data.selection import Draw
from narrowgauge.pipeline.freshness.code_fingerprint import code_fingerprint
from narrowgauge.pipeline.freshness.fingerprints import files_fingerprint
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.settings.settings_file import Target, targets_of
from narrowgauge.pipeline.table import Stage, every_output
from narrowgauge.tasks.layouts.choice import layout_class
from narrowgauge.tasks.settings import DetectionSettings


def _refuse_an_output(key: str, path: Path) -> None:
    for output in every_output():
        if path.resolve().is_relative_to((paths.user_root() / output).resolve()):
            raise NarrowgaugeError(
                f"{key} is {path}, which this pipeline deletes and writes anew. Copy it to a place "
                "of its own, and give that path."
            )


def dataset_files(dataset: Dataset, split: Split, drawn: Draw | None) -> Iterable[Path]:
    # A subclass of the user's may read any of the images.
    if type(dataset) is Images:
        return dataset.files_behind(split, drawn)
    return dataset.local_files(split)


def _declared_files(section: str, made: Any, item: str | None, drawn: Draw | None) -> list[Path]:
    if section == "backend":
        return files_here(getattr(made, "plugins", ()))
    if section != "dataset":
        has_files = section in ("model", "calibration", "task", "targets")
        return list(made.local_files()) if has_files else []
    splits = [split for split in made.splits() if item in (None, split)]
    # A stage for no split only fetches, and opens none of a list's images.
    drawn = drawn if item else Draw(samples=0, seed=0)
    return [path for split in splits for path in dataset_files(made, split, drawn)]


def _without_our_outputs(found: list[Path], locations: Iterable[Path]) -> list[Path]:
    """A dataset's folder may hold the project itself."""
    written = (paths.ARTIFACTS, paths.METRICS, paths.REPORT, paths.SWEEPS)
    ours = tuple(f"{(paths.user_root() / each).resolve()}{os.sep}" for each in written)
    inputs = tuple(str(path.resolve()) for path in locations)
    if not any(folder.startswith(inputs) for folder in ours):
        return found
    return [path for path in found if not f"{path.resolve()}{os.sep}".startswith(ours)]


def _user_files(target: Target[Any], made: Any, item: str | None, drawn: Draw | None) -> list[Path]:
    locations = [
        (key, Path(path)) for key, path in local_paths(type(made), target.section, asdict(made))
    ]
    for key, path in locations:
        _refuse_an_output(key, path)
    found = _declared_files(target.section, made, item, drawn)
    # A class of the user's may read whatever its settings point to.
    for _, path in () if target.is_built_in else locations:
        if not any(each.is_relative_to(path) for each in found):
            found += [path, *walk(path)]
    return _without_our_outputs(found, (path for _, path in locations))


def source_fingerprints(
    stage: Stage, item: str | None, settings: object, memo: Memo
) -> dict[str, Any]:
    """The keys `files` and `code` of a stage's file."""
    classes = []
    files = {}
    for target in targets_of(settings).values():
        made = target.make()
        classes.append(type(made))
        detection = getattr(made, "detection", None)
        if isinstance(detection, DetectionSettings) and detection.layout != "auto":
            classes.append(layout_class(detection.layout))  # which may be the user's own
        found = _user_files(target, made, item, getattr(settings, "draw", None))
        files[target.section] = files_fingerprint(found, memo)
    code = code_fingerprint(stage, classes, memo)
    return {"files": files, "code": asdict(code)}
