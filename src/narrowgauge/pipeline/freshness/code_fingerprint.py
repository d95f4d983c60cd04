"""The fingerprint of the code behind a stage: ours, the user's, and the libraries' versions."""

import ast
import platform
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path

from narrowgauge.pipeline.freshness.fingerprints import content_hash
from narrowgauge.pipeline.freshness.memo import Memo

# The libraries whose version can change a result, with the distributions that provide each.
LIBRARIES = {
    "numba": ["numba"],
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
_OURS = "narrowgauge"
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class CodeFingerprint:
    source: str
    versions: dict[str, str]  # of the libraries that the source imports


def _top(module: str) -> str:
    return module.partition(".")[0]


def _imported_names(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
        module = ".".join(filter(None, [*parents, node.module]))
        return [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return []


@cache
def _parsed(source: bytes, package: str) -> tuple[str, list[str]]:
    """A hash that no comment or layout changes, and all that the source may import."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled module, or one that is never really imported
        return content_hash(source.hex()), []
    imports: set[str] = set()
    for node in ast.walk(tree):
        imports.update(_imported_names(node, package))
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return content_hash(ast.unparse(tree)), sorted(imports)


def _parsed_file(path: Path, package: str) -> tuple[str, list[str]]:
    return _parsed(path.read_bytes(), package)


def _source_file(module: str) -> Path | None:
    """Where Python would find a module. Nothing is imported to find out."""
    top, *rest = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if not rest:
        return Path(spec.origin) if spec.has_location and spec.origin else None
    for folder in spec.submodule_search_locations or ():
        base = Path(folder, *rest)
        if not base.parent.is_dir():  # most names are those of functions and classes
            continue
        for path in (base / "__init__.py", *(Path(f"{base}{end}") for end in all_suffixes())):
            if path.is_file():
                return path
    return None


_distributions = cache(metadata.packages_distributions)


def _published_as(top: str) -> list[str]:
    """The distributions behind a package, unless it may change while no version does."""
    if top in LIBRARIES:
        return LIBRARIES[top]
    names = list(_distributions().get(top, ()))
    source = _source_file(top)
    for each in (found for name in names for found in metadata.distributions(name=name)):
        # pip notes a direct URL for what came from a folder, a file or git. conda always does.
        is_conda = "conda" in (each.read_text("INSTALLER") or "")
        is_direct = each.read_text("direct_url.json") is not None and not is_conda
        is_elsewhere = source is not None and not source.is_relative_to(str(each.locate_file("")))
        if is_direct or is_elsewhere or each.read_text("RECORD") is None:
            return []
    return names


def _versions(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    for name in sorted(names):
        for distribution in list(metadata.distributions(name=name))[:1]:
            yield name, distribution.version


def code_fingerprint(
    module: str, classes: Iterable[type], memo: Memo, script: Path | None = None
) -> CodeFingerprint:
    """The fingerprint of a module, some classes, a script, and all that they import.

    The user's imports are followed wherever they lead, up to a published library.
    """
    hashes: dict[str, str] = {}
    libraries: set[str] = set()
    waiting = [module, *(base.__module__ for each in classes for base in each.__mro__)]
    own_packages = {_OURS, *map(_top, waiting)} - LIBRARIES.keys()
    parser = f"{platform.python_version()} {memo.digest(Path(__file__))}"

    def read(name: str, path: Path, package: str) -> list[str]:
        key = f"{parser} {package} {memo.digest(path)}"
        hashes[name], imports = memo.cached(key, partial(_parsed_file, path, package))
        if _top(name) == _OURS:  # whose other libraries change no result
            return [each for each in imports if _top(each) in (_OURS, *LIBRARIES)]
        return list(imports)

    if script is not None and memo.digest(script):
        waiting += read("__main__", script, "")
    # The package's own `__init__` only hands out names; following it would reach everything.
    seen = {"", _OURS}
    while waiting:
        name = waiting.pop()
        if name in seen or _top(name) in sys.stdlib_module_names:
            continue
        seen.add(name)
        if _top(name) not in own_packages and (published := _published_as(_top(name))):
            libraries.update(published)
        elif path := _source_file(name):
            parent = name.rpartition(".")[0]
            # Importing a module runs its package's __init__.py too.
            waiting += [*read(name, path, name if path.stem == "__init__" else parent), parent]
    return CodeFingerprint(content_hash(sorted(hashes.items())), dict(_versions(libraries)))
