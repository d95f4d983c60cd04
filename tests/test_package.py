import inspect
import re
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
        "tuned_for='tensorrt')"
    )
    assert parameters(narrowgauge.evaluate_model) == (
        "(reference, model, samples, labels=None, *, output=None)"
    )
    assert parameters(narrowgauge.run_stage) == "(stage, *items)"


def test_imports_point_one_way():
    layers = ["data", "backends", "placement", "models", "lint", "evaluation", "quantize"]
    layers += ["report", "project"]
    for path in set(SOURCE.rglob("*.py")) - {
        SOURCE / n for n in ("__init__.py", "api.py", "cli.py")
    }:
        package = path.relative_to(SOURCE).parts[0]
        later = layers[layers.index(package) + 1 :] if package in layers else layers
        banned = [f"narrowgauge.{name}" for name in (*later, "api", "cli")]
        banned += ["hydra", "omegaconf", "dvc"] * (package != "project")
        assert not re.search(rf"(from|import) ({'|'.join(banned)})\b", path.read_text()), path
