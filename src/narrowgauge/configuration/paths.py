"""Where things lie in a project."""

import os
import sys
from pathlib import Path

CONF = Path("conf")
PARAMS = Path("params.yaml")
TUNED = Path("tuned.yaml")
PIPELINE = Path("dvc.yaml")
STAGES = Path("stages")
WORKFLOW = Path(".github/workflows/narrowgauge.yml")
REQUIREMENTS = Path("ci-requirements.txt")
SCRATCH = Path(".narrowgauge")
MEMO = SCRATCH / "configure.json"
TUNING = SCRATCH / "tune"  # the candidates of a search that has not ended
DIAGNOSIS = SCRATCH / "diagnose"
ARTIFACT_HASHES = SCRATCH / "artifacts.json"
LOCK = Path("dvc.lock")

ARTIFACTS = Path("artifacts")
CONFIG = Path("artifacts/config")
WORKERS = CONFIG / "workers.json"  # on which no stage depends
STAMPS = Path("artifacts/stamps")
DATASET = Path("artifacts/dataset")
MODEL = Path("artifacts/model")
IMPORTED = Path("artifacts/imported")
MODEL_INPUT = IMPORTED / "input.json"
IMPORTED_GRAPH = IMPORTED / "fp32.onnx"
GIVEN_INT8 = IMPORTED / "quantised.onnx"
BATCHES = Path("artifacts/batches")
STATISTICS = Path("artifacts/statistics.npz")
SCHEMES = Path("artifacts/schemes")
RECIPE_SEARCH = Path("artifacts/recipe_search")
GRAPHS = Path("artifacts/onnx")
PREDICTIONS = Path("artifacts/predictions")
ENGINES = Path("artifacts/engines")
TO_RUN = "to_run"  # within an engine's folder
EVALUATED = Path("artifacts/evaluated")  # what a device ran for each precision, if one did
MEASUREMENT = Path("artifacts/measurement.json")
SCORED = Path("artifacts/scored")
MEASUREMENTS = Path("measurements")  # those that were attached, a folder each
CALIBRATION_CACHE = Path("artifacts/calibration.cache")
DLA = Path("artifacts/dla")  # it has these files only if the project is tuned for it
DLA_GRAPH = DLA / "dla.onnx"
DLA_CACHE = DLA / "dla.cache"
METRICS = Path("metrics")
SUMMARY = METRICS / "summary.json"
ENGINE_METRICS = METRICS / "engines.json"
RECORD = METRICS / "run.json"
LAYERS = METRICS / "layers.csv"
TABLE = METRICS / "table.csv"
CLASSES = METRICS / "classes.csv"
LAYER_PRECISIONS = METRICS / "precisions.csv"
DEVICES = METRICS / "devices.csv"
LAYER_TIMES = METRICS / "layer_times.csv"
FRONTIER = METRICS / "frontier.csv"  # written by `tune`, and by no stage
REPORT = Path("report")
SWEEPS = Path("sweeps")
# How a sweep tells the stages in its copy of a project where the real one is.
ROOT_VARIABLE = "NARROWGAUGE_REAL_PROJECT"


def graph(precision: str) -> Path:
    return GRAPHS / f"{precision}.onnx"


def scheme(precision: str) -> Path:
    return SCHEMES / f"{precision}.npz"


def predictions(precision: str) -> Path:
    return PREDICTIONS / f"{precision}.npz"


def evaluated(precision: str) -> Path:
    return EVALUATED / f"{precision}.json"


def user_root() -> Path:
    """What the user's relative paths start from: the real project, also in an experiment's copy."""
    root = Path(os.environ.get(ROOT_VARIABLE) or os.environ.get("DVC_ROOT", "."))
    is_copy = root.resolve() != Path.cwd().resolve() and (root / PARAMS).is_file()
    return root if is_copy else Path()


def allow_own_classes() -> None:
    """Let the user's modules be imported, also those that git left out of an experiment's copy."""
    for root in (Path(), user_root()):
        if str(root.absolute()) not in sys.path:
            sys.path.append(str(root.absolute()))
