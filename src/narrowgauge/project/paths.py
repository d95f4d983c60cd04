"""Where things lie in a project. `dvc.yaml` names the same paths."""

import os
from pathlib import Path

CONF = Path("conf")
PARAMS = Path("params.yaml")
SCRATCH = Path(".narrowgauge")
MEMO = SCRATCH / "configure.json"

CONFIG = Path("artifacts/config")
DATASET = Path("artifacts/dataset")
MODEL = Path("artifacts/model")
IMPORTED = Path("artifacts/imported")
MODEL_INPUT = IMPORTED / "input.json"
GIVEN_INT8 = IMPORTED / "quantised.onnx"
BATCHES = Path("artifacts/batches")
STATISTICS = Path("artifacts/statistics.npz")
SCHEME = Path("artifacts/scheme.npz")
ENGINES = Path("artifacts/engines")
TO_RUN = "to_run"  # within an engine's folder
CALIBRATION_CACHE = Path("artifacts/calibration.cache")
METRICS = Path("metrics")
REPORT = Path("report")


def graph(precision: str) -> Path:
    return Path(f"artifacts/onnx/{precision}.onnx")


def predictions(precision: str) -> Path:
    return Path(f"artifacts/predictions/{precision}.npz")


def user_root() -> Path:
    """What the user's relative paths start from: the real project, also in an experiment's copy."""
    root = Path(os.environ.get("DVC_ROOT", "."))
    is_copy = root.resolve() != Path.cwd().resolve() and (root / PARAMS).is_file()
    return root if is_copy else Path()
