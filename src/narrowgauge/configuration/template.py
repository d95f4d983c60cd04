"""The files that `init` copies into a project, as they are now and as older releases had them.

A release that changes any of them raises `PROJECT_FORMAT`. It keeps the old text of each file that
it changes in `released/<old format>/`, and lists what it adds in `_ADDED_IN`. That is how a user's
edits are told from ours.
"""

from pathlib import Path

from narrowgauge.common.files import read_text
from narrowgauge.configuration import paths

PROJECT_FORMAT = 2
_ADDED_IN = {
    2: [
        paths.CONF / name
        for name in (
            "task",
            "tuned_for",
            "dataset/ultralytics.yaml",
            "preprocess/detr.yaml",
            "preprocess/paddleocr.yaml",
            "preprocess/ultralytics.yaml",
            "preprocess/ultralytics_classify.yaml",
        )
    ]
}
# Its files end in .txt, so that DVC does not take an old dvc.yaml for a pipeline.
_RELEASED = Path(__file__).parent / "released"


def template_folder() -> Path:
    """The wheel's copy of the repository's project files, or in a checkout the files themselves."""
    package = Path(__file__).parents[1]
    return package / "template" if (package / "template").is_dir() else package.parents[1]


def template_files() -> list[Path]:
    """The files that a project keeps in step with the package, by their paths in the project."""
    root = template_folder()
    found = [*root.glob(f"{paths.CONF}/**/*.*"), *root.glob(f"{paths.STAGES}/*.py")]
    return [paths.PIPELINE, paths.WORKFLOW, *sorted(path.relative_to(root) for path in found)]


def is_added_after(path: Path, project_format: int) -> bool:
    later = range(project_format + 1, PROJECT_FORMAT + 1)
    return any(path.is_relative_to(added) for each in later for added in _ADDED_IN.get(each, ()))


def released_text(path: Path, project_format: int) -> str | None:
    """A template file as projects of that format got it, or `None` if they did not."""
    if is_added_after(path, project_format):
        return None
    for each in range(project_format, PROJECT_FORMAT):
        kept = _RELEASED / str(each) / f"{path}.txt"
        if kept.is_file():
            return read_text(kept)
    return read_text(template_folder() / path)
