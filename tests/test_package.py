import inspect
import re
from collections import Counter
from pathlib import Path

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
        "keep_batch=False, force=False)"
    )
    assert parameters(narrowgauge.evaluate_model) == (
        "(reference, model, samples, labels=None, *, output=None, task='auto')"
    )
    assert parameters(narrowgauge.run_stage) == "(stage, *items)"


PACKAGES = ["runner", "common", "data", "backends", "placement", "models", "lint", "evaluation"]
PACKAGES += ["tasks", "quantize", "devices", "deployment", "report", "configuration", "pipeline"]
PACKAGES += ["commands"]
MODULES = {path.relative_to(SOURCE): path.read_text() for path in SOURCE.rglob("*.py")}


def modules_with(pattern):
    return {path.as_posix() for path, text in MODULES.items() if re.search(pattern, text)}


def test_the_top_level_has_only_the_entry_points():
    assert {path.stem for path in SOURCE.glob("*.py")} == {"__init__", "api", "cli", "targets"}


def test_imports_point_one_way():
    for path, text in MODULES.items():
        if len(path.parts) > 1:
            place = PACKAGES.index(path.parts[0])
            banned = [f"narrowgauge.{name}" for name in (*PACKAGES[place + 1 :], "api", "cli")]
            if place < PACKAGES.index("configuration"):
                banned += ["hydra", "omegaconf", "dvc"]
            assert not re.search(rf"(from|import) ({'|'.join(banned)})\b", text), path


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
