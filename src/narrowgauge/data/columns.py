"""Which columns of a table hold the image and its label, by their names."""

import re
from collections.abc import Sequence

# The likeliest first.
PATH_WORDS = ("path", "file", "image", "img", "name")
_PATH_NAMES = ("path", "filepath", "imagepath", "filename", "file", "image", "img")
_LABEL_WORDS = ("label", "class", "target", "category")
_LABEL_NAMES = (
    *_LABEL_WORDS,
    "labels",
    "groundtruth",
    "truth",
    "choice",
)  # the last is Label Studio's
# A model's own answers, and facts about a label, are no labels.
_NO_LABEL = re.compile(r"pred|score|conf|prob|^(is|has)[ _]")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def names_a_path_column(names: Sequence[str]) -> bool:
    return any(_bare(name) in _PATH_NAMES for name in names)


def _column(names: dict[int, str], exact: Sequence[str], words: Sequence[str]) -> int | None:
    """An exact name wins; then one with a word among its own; then one that only contains it."""
    found = [
        *(i for wanted in exact for i in names if _bare(names[i]) == wanted),
        *(i for word in words for i in names if word in re.split(r"[\W_]+", names[i])),
        *(i for word in words for i in names if word in names[i]),
    ]
    return found[0] if found else None


def path_and_label_columns(header: Sequence[str]) -> tuple[int, int | None]:
    names = dict(enumerate(name.strip().lower() for name in header))
    path = _column(names, _PATH_NAMES, PATH_WORDS) or 0
    others = {i: name for i, name in names.items() if i != path}
    likely = {i: name for i, name in others.items() if not _NO_LABEL.search(name)}
    label = _column(likely, _LABEL_NAMES, _LABEL_WORDS)
    return path, _column(others, (), _LABEL_WORDS) if label is None else label
