"""Time a `dvc repro` with nothing to do, beside a project with one trivial always-changed stage.

python benchmarks/idle_repro.py [PROJECT]
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 11
TRIVIAL = "stages:\n  trivial:\n    cmd: echo\n    always_changed: true\n"


def repro_seconds(project: Path) -> float:
    start = time.perf_counter()
    subprocess.run(["dvc", "repro"], cwd=project, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    project = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    with tempfile.TemporaryDirectory() as name:
        trivial = Path(name)
        subprocess.run(["git", "init", "--quiet"], cwd=trivial, check=True)
        (trivial / ".dvc").mkdir()
        shutil.copy(project / ".dvc/config", trivial / ".dvc")
        (trivial / "dvc.yaml").write_text(TRIVIAL)
        rounds = [(repro_seconds(trivial), repro_seconds(project)) for _ in range(ROUNDS + 2)]
    baseline, ours = map(statistics.median, zip(*rounds[2:], strict=True))
    print(f"trivial {baseline:.2f} s, narrowgauge {ours:.2f} s: {ours / baseline:.2f} times")


if __name__ == "__main__":
    main()
