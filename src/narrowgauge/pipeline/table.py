"""The table of stages. `dvc.yaml` is written from it, and all other code reads it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from narrowgauge.common.precisions import PRECISIONS, REFERENCE
from narrowgauge.common.setting_types import SPLITS
from narrowgauge.configuration import paths

# In a stage that runs once for each split or precision, DVC puts that in place of this.
ITEM = "${item}"
_DATA_LIBRARIES = ("av", "numpy", "pillow", "pycocotools")
_GRAPH_LIBRARIES = (*_DATA_LIBRARIES, "onnx", "onnx-ir", "onnxscript")
_INFERENCE_LIBRARIES = (*_GRAPH_LIBRARIES, "numba", "onnxruntime", "onnxruntime-gpu")


def _for_item(path: Path, item: str | None) -> Path:
    return Path(path.as_posix().replace(ITEM, item or ""))


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A step of the pipeline. Its code is `stages/<name>.py` in this package."""

    name: str
    items: tuple[str, ...] = ()  # it runs once for each
    items_key: str | None = None  # the key of params.yaml that chooses among the items
    has_settings_by_item: bool = False
    has_stamp: bool = True
    is_costly: bool = False  # whether a sweep's jobs wait for each other rather than repeat it
    libraries: tuple[str, ...] = _DATA_LIBRARIES  # whose versions may change its outputs
    reads: tuple[Path, ...] = ()  # beside its file of settings
    writes: tuple[Path, ...] = ()  # those in metrics/ are kept in git, and the others by DVC
    metrics: tuple[Path, ...] = ()  # further outputs, which `dvc metrics` shows

    @property
    def module(self) -> str:
        return f"narrowgauge.pipeline.stages.{self.name}"

    @property
    def script(self) -> Path:
        return paths.STAGES / f"{self.name}.py"

    def stamp_path(self, item: str | None = None) -> Path:
        """Where it notes the hashes of what it really read and wrote."""
        return paths.STAMPS / (f"{self.name}_{item}.json" if item else f"{self.name}.json")

    def inputs(self, item: str | None) -> list[Path]:
        return [self.settings_path(item), *(_for_item(path, item) for path in self.reads)]

    def outputs(self, item: str | None) -> list[Path]:
        return [_for_item(path, item) for path in (*self.writes, *self.metrics)]

    def settings_name(self, item: str | None = None) -> str:
        """The name of the file of settings that `configure` writes for it."""
        return f"{self.name}_{item}" if self.has_settings_by_item else self.name

    def settings_path(self, item: str | None = None) -> Path:
        return paths.CONFIG / f"{self.settings_name(item)}.json"

    def settings_items(self) -> tuple[str | None, ...]:
        """An item for each of its files of settings."""
        return self.items if self.has_settings_by_item else (None,)

    def address(self, item: str | None = None) -> str:
        """How DVC names it."""
        return f"{self.name}@{item}" if item else self.name


_CALIBRATION_BATCHES = paths.BATCHES / "calibration"
_EVALUATION_BATCHES = paths.BATCHES / "evaluation"

CONFIGURE = Stage(name="configure", has_stamp=False, writes=(paths.CONFIG,))
_AFTER_CONFIGURE = (
    Stage(name="fetch_dataset", writes=(paths.DATASET,)),
    Stage(name="fetch_model", libraries=_GRAPH_LIBRARIES, writes=(paths.MODEL,)),
    Stage(
        name="import_model",
        libraries=_INFERENCE_LIBRARIES,
        reads=(paths.MODEL,),
        writes=(paths.IMPORTED,),
    ),
    Stage(
        name="decode",
        items=SPLITS,
        has_settings_by_item=True,
        is_costly=True,
        reads=(paths.DATASET / ITEM, paths.MODEL_INPUT),
        writes=(paths.BATCHES / ITEM,),
    ),
    Stage(
        name="search_recipes",
        libraries=_INFERENCE_LIBRARIES,
        reads=(paths.IMPORTED, _CALIBRATION_BATCHES),
        writes=(paths.RECIPE_SEARCH,),
    ),
    Stage(
        name="calibrate",
        is_costly=True,
        libraries=_INFERENCE_LIBRARIES,
        reads=(paths.IMPORTED_GRAPH, _CALIBRATION_BATCHES),
        writes=(paths.STATISTICS,),
    ),
    Stage(
        name="quantize",
        is_costly=True,
        libraries=_INFERENCE_LIBRARIES,
        reads=(paths.IMPORTED, paths.STATISTICS, _CALIBRATION_BATCHES),
        writes=(paths.GRAPHS, paths.SCHEMES, paths.CALIBRATION_CACHE, paths.DLA),
    ),
    Stage(
        name="rank_layers",
        libraries=_INFERENCE_LIBRARIES,
        reads=(paths.IMPORTED, paths.SCHEMES, _CALIBRATION_BATCHES),
        writes=(paths.LAYERS,),
    ),
    Stage(
        name="build",
        items=tuple(PRECISIONS),
        items_key="precisions",
        libraries=_GRAPH_LIBRARIES,
        reads=(paths.graph(ITEM),),
        writes=(paths.ENGINES / ITEM,),
    ),
    Stage(
        name="evaluate",
        items=tuple(PRECISIONS),
        items_key="precisions",
        is_costly=True,
        libraries=_INFERENCE_LIBRARIES,
        reads=(
            paths.graph(ITEM),
            paths.ENGINES / ITEM / paths.TO_RUN / "receipt.json",
            _EVALUATION_BATCHES,
        ),
        writes=(paths.predictions(ITEM), paths.evaluated(ITEM)),
    ),
    # What it reads has the hashes of the engines and the samples, and changes only with a device.
    Stage(name="measure", reads=(paths.EVALUATED,), writes=(paths.MEASUREMENT,)),
    Stage(
        name="report",
        has_stamp=False,  # metrics/run.json is its own
        libraries=(*_GRAPH_LIBRARIES, "pandas"),
        reads=(
            _CALIBRATION_BATCHES,
            _EVALUATION_BATCHES,
            paths.IMPORTED,
            paths.STATISTICS,
            paths.RECIPE_SEARCH,
            paths.SCHEMES,
            paths.GRAPHS,
            paths.ENGINES,
            paths.PREDICTIONS,
            paths.MEASUREMENT,
            paths.LAYERS,
            paths.STAMPS,
        ),
        writes=(
            paths.REPORT,
            paths.RECORD,
            paths.TABLE,
            paths.CLASSES,
            paths.LAYER_PRECISIONS,
            paths.DEVICES,
            paths.LAYER_TIMES,
        ),
        metrics=(paths.ENGINE_METRICS, paths.SUMMARY),
    ),
)
STAGES = {stage.name: stage for stage in (CONFIGURE, *_AFTER_CONFIGURE)}


def settings_files() -> Iterator[tuple[Stage, str | None]]:
    """The stage and the item of each file that `configure` writes."""
    for stage in _AFTER_CONFIGURE:
        for item in stage.settings_items():
            yield stage, item


def steps(precisions: Collection[str] = PRECISIONS) -> Iterator[tuple[Stage, str | None]]:
    """Each stage with each of its items, in a project with these precisions."""
    for stage in STAGES.values():
        for item in stage.items or (None,):
            if stage.items_key is None or item in precisions:
                yield stage, item


def every_output() -> list[Path]:
    return [path for stage, item in steps() for path in stage.outputs(item)]


def _writers(read: Path) -> Iterator[tuple[Stage, str | None]]:
    for stage, item in steps():
        written = stage.outputs(item)
        if any(path.is_relative_to(read) or read.is_relative_to(path) for path in written):
            yield stage, item


def steps_behind(stage: Stage, item: str | None) -> list[tuple[Stage, str | None]]:
    """A stage after all those that its inputs come from."""
    writers = (step for read in stage.reads for step in _writers(_for_item(read, item)))
    before = (step for writer in writers for step in steps_behind(*writer))
    return list(dict.fromkeys([*before, (stage, item)]))


def settings_behind(stage: Stage, item: str | None) -> set[str]:
    """The names of the files of settings that decide a stage's outputs: its own, and upstream's."""
    names = {stage.settings_name(item)}
    for read in (_for_item(path, item) for path in stage.reads):
        # Most models share their kind of input, so a change of model seldom reaches through it.
        if read == paths.MODEL_INPUT:
            continue
        is_a_copy = read == paths.graph(REFERENCE)
        for writer in _writers(paths.IMPORTED_GRAPH if is_a_copy else read):
            names |= settings_behind(*writer)
    return names
