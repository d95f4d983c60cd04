import re
from pathlib import Path

import narrowgauge
from narrowgauge import targets

SOURCE = Path(narrowgauge.__file__).parent


def test_the_public_names():
    assert narrowgauge.__all__ == [
        "BatchStream",
        "NarrowgaugeError",
        "pack_pixels",
        "read_wts",
        "run_stage",
        "write_wts",
    ]
    for module in (narrowgauge, targets):
        assert all(getattr(module, name).__name__ == name for name in module.__all__)


def test_only_the_project_layer_knows_of_hydra_dvc_or_projects():
    upward = re.compile(r"(from|import) (hydra|omegaconf|dvc|narrowgauge\.(project|cli))\b")
    above = {SOURCE / "cli.py", SOURCE / "__init__.py", *(SOURCE / "project").rglob("*.py")}
    assert {path for path in SOURCE.rglob("*.py") if upward.search(path.read_text())} <= above
