"""Fingerprints of what DVC cannot see: the user's files, installed code and library versions."""

import ast
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from narrowgauge.common.progress import progress
from narrowgauge.configuration.paths import user_root
from narrowgauge.pipeline.memo import Memo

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
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def content_hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def files_fingerprint(paths: Iterable[Path], memo: Memo) -> str:
    """A hash of the files' names and contents, but not of where they lie or of their times."""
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


@dataclass(frozen=True)
class CodeFingerprint:
    source: str
    versions: dict[str, str]  # of the libraries that the source imports


@dataclass(frozen=True)
class _Module:
    code_hash: str  # which no comment, docstring or layout changes
    imports: frozenset[str]  # every module that it may import, also inside functions


def _imported_names(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
        module = ".".join(filter(None, [*parents, node.module]))
        return [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return []


@cache
def _parsed(source: bytes, package: str) -> _Module:
    tree = ast.parse(source)
    imports: set[str] = set()
    for node in ast.walk(tree):
        imports.update(_imported_names(node, package))
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return _Module(content_hash(ast.unparse(tree)), frozenset(imports))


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


def code_fingerprint(module: str, classes: Iterable[type], memo: Memo) -> CodeFingerprint:
    """The fingerprint of a module, some classes, and all that they import.

    Imports are followed within their own packages and the project's folder.
    """
    homes = {base.__module__ for each in classes for base in each.__mro__}
    homes = {home for home in homes if home.partition(".")[0] not in sys.stdlib_module_names}
    roots = {home.partition(".")[0]: _import_root(home) for home in (__name__, *homes)}
    waiting = [module, *homes]
    seen = set()
    hashes = {}
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        if path := _source_file(name, roots):
            memo.watch([path])
            parent = name.rpartition(".")[0]
            parsed = _parsed(path.read_bytes(), name if path.stem == "__init__" else parent)
            hashes[name] = parsed.code_hash
            # Importing a module runs its package's __init__.py too.
            waiting += [*parsed.imports, parent]
    return CodeFingerprint(content_hash(sorted(hashes.items())), dict(_versions(seen)))
