"""Fingerprints of what DVC cannot see: the user's files, installed code and library versions."""

import ast
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from narrowgauge.common.progress import progress
from narrowgauge.pipeline.memo import Memo
from narrowgauge.configuration.paths import user_root

# The libraries whose version can change a result, with the distributions that provide each.
LIBRARIES = {
    "numpy": ["numpy"],
    "onnx": ["onnx"],
    "onnx_ir": ["onnx-ir"],
    "onnxruntime": ["onnxruntime", "onnxruntime-gpu"],
    "onnxscript": ["onnxscript"],
    "pandas": ["pandas"],
    "PIL": ["pillow"],
    "pycocotools": ["pycocotools"],
    "timm": ["timm"],
    "torch": ["torch"],
}
_MANY_FILES = 5000


def content_hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def files_fingerprint(paths: Iterable[Path], memo: Memo) -> str:
    """Of names and contents, and not of where the files lie or when they were written."""
    listed = list(paths)
    digests = {}
    with progress("checking files", len(listed), quiet=len(listed) < _MANY_FILES) as advance:
        for path in listed:
            if digest := memo.digest(path):
                digests[os.path.abspath(path)] = digest  # noqa: PTH100 - must not follow links
            advance(1)
    base = os.path.commonpath([str(Path(name).parent) for name in digests]) if digests else ""
    return content_hash(
        [(Path(name).relative_to(base).as_posix(), d) for name, d in digests.items()]
    )


@cache
def _imports(path: Path, package: str) -> frozenset[str]:
    """Every module that a file may import, also inside functions."""
    names: set[str] = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            module = ".".join(filter(None, [*parents, node.module]))
            names.update([module, *(f"{module}.{alias.name}" for alias in node.names)])
    return frozenset(names)


def _import_root(module: str) -> Path:
    """The folder on `sys.path` that a loaded module came from."""
    path = Path(str(sys.modules[module].__file__))
    return path.parents[module.count(".") + (path.stem == "__init__")]


def _source_file(module: str, roots: dict[str, Path]) -> Path | None:
    # The package's own `__init__` only hands out names; following it would reach everything.
    if module == "narrowgauge":
        return None
    base = roots.get(module.partition(".")[0], user_root()).joinpath(*module.split("."))
    return next((p for p in (base.with_suffix(".py"), base / "__init__.py") if p.is_file()), None)


def _versions(imported: set[str]) -> Iterator[tuple[str, str]]:
    for library in sorted(LIBRARIES.keys() & {name.partition(".")[0] for name in imported}):
        for name in LIBRARIES[library]:
            for distribution in list(metadata.distributions(name=name))[:1]:
                yield name, distribution.version


def code_fingerprint(module: str, classes: Iterable[type], memo: Memo) -> dict[str, str]:
    """Of a module, some classes, and all that they import from their packages or the project."""
    homes = {base.__module__ for each in classes for base in each.__mro__}
    homes = {home for home in homes if home.partition(".")[0] not in sys.stdlib_module_names}
    roots = {home.partition(".")[0]: _import_root(home) for home in (__name__, *homes)}
    seen, waiting, digests = set(), [module, *homes], {}
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            if path := _source_file(name, roots):
                digests[name] = memo.digest(path)
                package = name if path.stem == "__init__" else name.rpartition(".")[0]
                waiting += _imports(path, package)
    return {"source": content_hash(sorted(digests.items())), **dict(_versions(seen))}
