import ast
import inspect
import re
import sys
from collections import Counter
from importlib.metadata import packages_distributions
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import narrowgauge
from narrowgauge import targets

SOURCE = Path(narrowgauge.__file__).parent


def test_the_public_names():
    assert narrowgauge.__all__ == [
        "BatchStream",
        "NarrowgaugeError",
        "evaluate_model",
        "pack_pixels",
        "quantize_model",
        "read_wts",
        "report_model",
        "run_stage",
        "write_wts",
    ]
    for module in (narrowgauge, targets):
        assert all(getattr(module, name).__name__ == name for name in module.__all__)


def test_the_public_signatures():
    def parameters(function):
        signature = inspect.signature(function)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        return str(inspect.Signature(bare))

    assert parameters(narrowgauge.quantize_model) == (
        "(source, target, samples, *, method='auto', exclude=(), least_agreement=None, "
        "tuned_for='tensorrt', task='auto', output=None, largest_output_error=None, "
        "keep_batch=False, ignore_cost=False, force=False, "
        "stand_ins=())"
    )
    assert parameters(narrowgauge.evaluate_model) == (
        "(reference, model, samples, labels=None, *, output=None, task='auto', stand_ins=())"
    )
    assert parameters(narrowgauge.run_stage) == "(stage, *items)"


PACKAGES = [
    *("runner", "common", "data", "backends", "models", "cost", "placement", "lint", "evaluation"),
    *("tasks", "tuning", "quantize", "devices", "diagnosis", "deployment", "report"),
    *("configuration", "pipeline", "commands"),
]
MODULES = {path.relative_to(SOURCE): path.read_text() for path in SOURCE.rglob("*.py")}


def modules_with(pattern):
    return {path.as_posix() for path, text in MODULES.items() if re.search(pattern, text)}


def test_the_top_level_has_only_the_entry_points():
    assert {path.stem for path in SOURCE.glob("*.py")} == {"__init__", "api", "cli", "targets"}


def imports(text):
    """The full name of all that a module imports, also within its functions."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{each.name}" for each in node.names)


IMPORTS = {path: [name.split(".") for name in imports(text)] for path, text in MODULES.items()}


def test_imports_point_one_way():
    """Ruff has one list of banned imports for each file of settings, so it cannot hold an order."""
    for path, names in IMPORTS.items():
        if len(path.parts) > 1:
            later = {*PACKAGES[PACKAGES.index(path.parts[0]) + 1 :], "api", "cli"}
            ours = {name[1] for name in names if name[0] == "narrowgauge" and name[1:]}
            assert not ours & later, path


def test_the_declared_packages_are_the_imported_ones():
    project = tomlkit.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in ("hub", "slurm", "timm"))
    lines = [*project["dependencies"], *(line for extra in extras for line in extra)]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    ours = {"narrowgauge", "narrowgauge_runner", "resize"}
    modules = {name[0] for names in IMPORTS.values() for name in names}
    modules -= ours | sys.stdlib_module_names
    owners = packages_distributions() | {"google": ["protobuf"], "ruamel": ["ruamel.yaml"]}
    imported = {canonicalize_name(owners.get(module, [module])[0]) for module in modules}
    # ONNX imports ml-dtypes, and we only rule out one release of it.
    assert declared == imported | {"ml-dtypes"}


def test_only_a_task_knows_its_kind_of_model():
    signs = (
        r'is_detector|is_classifier|is_score_row|"(top1|map|kl)"|decoded\["(scores|detections)"\]'
    )
    outside = {
        name for name in modules_with(signs) if not name.startswith(("tasks/", "deployment/"))
    }
    assert outside == {"pipeline/results/record.py"}  # to migrate version 1


def test_only_a_number_format_spells_out_its_grid():
    found = modules_with(r"\b127\b|-128\b|np\.int8|DataType\.INT8")
    assert {name for name in found if name.startswith(("quantize/", "placement/"))} == {
        "quantize/number_formats.py"
    }


def test_a_class_has_its_name_to_itself():
    names = Counter(re.findall(r"^class ([A-Z]\w*)", "".join(MODULES.values()), re.MULTILINE))
    assert [name for name in names if names[name] > 1] == []
