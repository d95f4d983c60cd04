"""Add a small project made by this version to tests/stored/: python tests/store_project.py"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from projects import change, narrowgauge, new_project, repro

# Caches, and the one file that names where narrowgauge was installed from.
LEFT_OUT = {".git", ".narrowgauge", "cache", "tmp", "ci-requirements.txt"}


def measure_and_tune(folder):
    """Put in `measured/` what `check.py --save`, `attach` and `tune` write for a copy of it."""
    kept = folder / "measured"
    with tempfile.TemporaryDirectory() as name:
        project = shutil.copytree(folder, Path(name, "copy")) / "project"
        kept.mkdir()
        with contextlib.chdir(project):
            narrowgauge("export", "deploy", "--with-evaluation", "--force")
            check = ["check.py", "--runtime=onnxruntime", "--name=bench", "--save", kept / "m.zip"]
            subprocess.run([sys.executable, *check], cwd="deploy", check=True)
            narrowgauge("attach", kept / "m.zip")
            change(project, compare={"least_share": 75})
            narrowgauge("tune")
        shutil.copytree(project / "measurements", kept / "measurements")
        for path in ("tuned.yaml", "metrics/frontier.csv"):
            shutil.copy(project / path, kept)


if __name__ == "__main__":
    target = Path(__file__).parent / f"stored/{metadata.version('narrowgauge')}.zip"
    with tempfile.TemporaryDirectory() as name:
        repro(new_project(folder := Path(name)))
        measure_and_tune(folder)
        with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(folder.rglob("*")):
                if path.is_file() and not LEFT_OUT & set(path.relative_to(folder).parts):
                    archive.writestr(path.relative_to(folder).as_posix(), path.read_bytes())
