"""The fingerprint of the code behind a stage: our package, the user's modules, and libraries."""

import ast
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from narrowgauge.pipeline.freshness.fingerprints import content_hash
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.table import STAGES, Stage

_PACKAGE = Path(__file__).parents[2]
# These count only in a project that uses a class of this module.
_OPTIONAL_LIBRARIES = {"narrowgauge.models.timm_model": ("timm", "torch")}
# The libraries whose version can change a result.
LIBRARIES = frozenset[str]().union(
    *(stage.libraries for stage in STAGES.values()), *_OPTIONAL_LIBRARIES.values()
)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_distributions = cache(metadata.packages_distributions)


@dataclass(frozen=True)
class CodeFingerprint:
    source: str
    versions: dict[str, str]  # of the libraries


@cache
def _package_files() -> list[Path]:
    """Our code and templates. A wheel's `template` is left out, since a checkout has none."""
    found = (path for path in _PACKAGE.rglob("*.*") if _PACKAGE / "template" not in path.parents)
    return sorted(path for path in found if path.suffix in (".py", ".html", ".css", ".jinja"))


def _top(module: str) -> str:
    return module.partition(".")[0]


def _parsed(path: Path, package: str) -> tuple[str, list[str]]:
    """A hash of a module that no comment or layout changes, and all that it may import."""
    try:
        tree = ast.parse(source := path.read_bytes())
    except (SyntaxError, ValueError):  # a compiled module, or one that is never really imported
        return content_hash(source.hex()), []
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # it reaches above its top package
                module = resolve_name("." * node.level + (node.module or ""), package)
                imports += [module, *(f"{module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return content_hash(ast.unparse(tree)), imports


def _source_file(module: str) -> Path | None:
    """Where Python would find a module. Nothing is imported to find out."""
    top, *parts = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def _published_as(top: str) -> list[str]:
    """The distributions behind a package, unless it may change while no version does."""
    if top in LIBRARIES:
        return [top]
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


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in sorted(libraries):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def code_fingerprint(stage: Stage, classes: Iterable[type], memo: Memo) -> CodeFingerprint:
    """The fingerprint of our whole package, of the stage's script, and of the user's classes.

    The user's imports are followed wherever they lead, up to a published library.
    """
    waiting = [base.__module__ for each in classes for base in each.__mro__]
    own_packages = set(map(_top, waiting)) - LIBRARIES
    libraries = set(stage.libraries).union(*(_OPTIONAL_LIBRARIES.get(name, ()) for name in waiting))
    hashes = {_PACKAGE.name: content_hash(list(map(memo.digest, _package_files())))}
    if memo.digest(stage.script):
        hashes["__main__"], imports = _parsed(stage.script, "")
        waiting += imports
    seen = {""}
    while waiting:
        name = waiting.pop()
        if name in seen or _top(name) == _PACKAGE.name or _top(name) in sys.stdlib_module_names:
            continue
        seen.add(name)
        if _top(name) not in own_packages and (published := _published_as(_top(name))):
            libraries.update(published)
        elif (path := _source_file(name)) and memo.digest(path):
            parent = name.rpartition(".")[0]
            hashes[name], imports = _parsed(path, name if path.stem == "__init__" else parent)
            waiting += [*imports, parent]  # since a module's package is imported too
    return CodeFingerprint(content_hash(sorted(hashes.items())), _versions(libraries))
