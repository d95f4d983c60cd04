"""Changing a user's YAML file, and keeping its comments, quotes and indentation."""

import io
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.tokens import CommentToken

# As (mapping, sequence, offset): lists indented under their key, and level with it as DVC has them.
_INDENTS = ((2, 4, 2), (2, 2, 0), (4, 6, 4))
_ABSENT = object()


def _yaml(indent: tuple[int, int, int] = _INDENTS[0]) -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 2**16
    yaml.indent(*indent)
    return yaml


def load_document(text: str) -> Any:
    return _yaml().load(text)


def _dumped(document: Any, indent: tuple[int, int, int]) -> str:
    written = io.StringIO()
    _yaml(indent).dump(document, written)
    return written.getvalue()


def document_text(document: Any, like: str) -> str:
    """The document as text, with the indentation that keeps most of the lines of `like`."""
    lines = set(like.splitlines())
    texts = [_dumped(document, indent) for indent in _INDENTS]
    return max(texts, key=lambda text: len(lines.intersection(text.splitlines())))


def _identity(item: Any) -> Hashable:
    """What makes a list's item the same one in another version of the file."""
    if not isinstance(item, dict):
        return repr(item) if isinstance(item, list) else item
    # A workflow's step goes by its name or its action, and any other mapping by its first key.
    if "name" in item:
        return str(item["name"])
    if "uses" in item:
        return str(item["uses"]).partition("@")[0]
    return str(next(iter(item), ""))


def _insert(items: Any, position: int, value: Any) -> None:
    """Add to a list. The comments and blank lines below it stay below it."""
    items.insert(position, value)
    # ruamel.yaml keeps them in one token with the comment at the end of the last item's line.
    comments = items.ca.items if isinstance(items, CommentedSeq) else {}
    token = comments.get(position - 1, [None])[0]
    if token is not None and position == len(items) - 1 and not isinstance(value, dict | list):
        same_line, _, below = token.value.partition("\n")
        token.value = f"{same_line}\n"
        comments[position] = [CommentToken(f"\n{below}", token.start_mark), None, None, None]


@dataclass
class Merge:
    """Makes the changes between two releases of a document in the user's edited copy of it."""

    conflicts: list[str] = field(default_factory=list)  # where the user's own change was kept

    def merged(self, old: Any, new: Any, own: Any, place: str = "") -> Any:
        """`own` with the changes from `old` to `new`. Mappings and lists are edited in place."""
        if old == new or own == new:
            return own
        if all(isinstance(each, dict) for each in (old, new, own)):
            self._merge_mapping(old, new, own, place)
            return own
        if all(isinstance(each, list) for each in (old, new, own)):
            self._merge_list(old, new, own, place)
            return own
        if own == old:
            return new
        self.conflicts.append(place)
        return own

    def _merge_mapping(self, old: Any, new: Any, own: Any, place: str) -> None:
        for position, key in enumerate({**new, **old}):
            value = self.merged(
                old.get(key, _ABSENT),
                new.get(key, _ABSENT),
                own.get(key, _ABSENT),
                f"{place}.{key}".lstrip("."),
            )
            if value is _ABSENT:
                own.pop(key, None)
            elif key not in own:
                own.insert(min(position, len(own)), key, value)
            elif value is not own[key]:
                own[key] = value

    def _merge_list(self, old: Any, new: Any, own: Any, place: str) -> None:
        old_items = {_identity(item): item for item in old}
        new_items = {_identity(item): item for item in new}
        if (
            own == old
            and old_items.keys() == new_items.keys()
            and list(old_items) != list(new_items)
        ):
            own[:] = new  # only their order has changed
            return
        position = 0  # where a new item goes: after the one that it follows in `new`
        for identity in {**new_items, **old_items}:
            identities = [_identity(item) for item in own]
            is_there = identity in identities
            if is_there:
                position = identities.index(identity)
            value = self.merged(
                old_items.get(identity, _ABSENT),
                new_items.get(identity, _ABSENT),
                own[position] if is_there else _ABSENT,
                f"{place}[{identity}]",
            )
            if value is _ABSENT:
                if is_there:
                    del own[position]
                continue
            if not is_there:
                _insert(own, position, value)
            elif value is not own[position]:
                own[position] = value
            position += 1
