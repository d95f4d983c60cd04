"""Add a small project made by this version to tests/stored/: python tests/store_project.py"""

import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

from projects import new_project, repro

# Caches, and the one file that names where narrowgauge was installed from.
LEFT_OUT = {".git", ".narrowgauge", "cache", "tmp", "ci-requirements.txt"}

if __name__ == "__main__":
    target = Path(__file__).parent / f"stored/{metadata.version('narrowgauge')}.zip"
    with tempfile.TemporaryDirectory() as name:
        repro(new_project(folder := Path(name)))
        with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(folder.rglob("*")):
                if path.is_file() and not LEFT_OUT & set(path.relative_to(folder).parts):
                    archive.writestr(path.relative_to(folder).as_posix(), path.read_bytes())
