"""The exported folder: everything in it, from a model that is ready to deploy."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.files import write_bytes, write_json, write_text
from narrowgauge.common.graphs import name_of, save_graph
from narrowgauge.common.plugins import plugin_nodes
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.data import resize
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.stored_samples import StoredFeeds
from narrowgauge.deployment import deepstream, parsers
from narrowgauge.deployment.builds import DLA, PLAIN_CACHE, Builds
from narrowgauge.deployment.checks import CheckedModel, write_checks
from narrowgauge.deployment.deepstream import Nvinfer
from narrowgauge.deployment.deepstream_keys import app_settings, key_file
from narrowgauge.deployment.plugins import shell_paths, write_plugins
from narrowgauge.deployment.triton import MODEL_NAME, triton_config
from narrowgauge.deployment.trtexec import EngineBuild, build_script
from narrowgauge.deployment.ultralytics_engine import UltralyticsEngine
from narrowgauge.devices.identity import ProjectIdentity
from narrowgauge.quantize.cache import CalibrationCache
from narrowgauge.runner.readings.reading import Reading

FORMAT_VERSION = 1
_HERE = Path(__file__).parent
_SCRIPTS = (_HERE / "target/infer.py", Path(resize.__file__))
_DEEPSTREAM, _ULTRALYTICS = "deepstream", "fixed_shape"


@dataclass(frozen=True, kw_only=True)
class Bundle:
    builds: Builds
    precision: str  # the one that DeepStream, Triton and Ultralytics get
    nvinfer: Nvinfer
    labels: Sequence[str]
    with_evaluation: bool
    samples: StoredFeeds
    project: ProjectIdentity
    plain_scales: dict[str, float]
    warnings: Sequence[str]  # that a graph failed the gate, or was not measured
    assurance: str  # what was measured

    @property
    def _source(self) -> str:
        """The name of the engine to deploy."""
        return DLA if self.builds.is_for_dla and self.precision == "int8" else self.precision

    @cached_property
    def _ultralytics(self) -> UltralyticsEngine:
        return UltralyticsEngine(self.nvinfer.inputs, self.nvinfer.task, self.nvinfer.outputs)

    @cached_property
    def _engines(self) -> dict[str, EngineBuild]:
        engines = self.builds.by_name()
        # Neither program lets an engine bring code, as one that is compatible across versions does.
        settings = self.builds.settings
        plain = replace(self.builds, settings=replace(settings, version_compatible=False))
        needs_own_engine = not self.nvinfer.obstacles() and (
            self.nvinfer.needs_own_graph or settings.version_compatible
        )
        if needs_own_engine:
            engines[_DEEPSTREAM] = plain.like(self._source, _DEEPSTREAM, self.nvinfer.graph)
        if self._ultralytics.is_possible:
            engines[_ULTRALYTICS] = plain.like(self._source, _ULTRALYTICS, self._ultralytics.graph)
        return engines

    @property
    def _deployed(self) -> EngineBuild:
        return self._engines[self._source]

    @cached_property
    def _reading(self) -> Reading:
        return self.nvinfer.task.reading(self.nvinfer.outputs)

    @property
    def _class_scores(self) -> str | None:
        outputs = self.nvinfer.outputs
        return (
            outputs.main_name or next(iter(outputs.by_name)) if self.nvinfer.is_classifier else None
        )

    def _write_graphs(self, folder: Path) -> None:
        header = self.builds.version.cache_header
        for build in self._engines.values():
            for variant in build.tried:
                save_graph(build.attempts[variant].model, folder / build.graph_name(variant))
            if build.cache_name:
                CalibrationCache(header, build.first.job.scales).save(folder / build.cache_name)
        if self.builds.version.has_weak_types:
            CalibrationCache(header, self.plain_scales).save(folder / PLAIN_CACHE)

    def _write_script(self, folder: Path) -> None:
        place = f"triton/{MODEL_NAME}/1"
        plan = f"{place}/model.plan"
        copies = {self._source: {plan: f"mkdir -p {place} && cp {self._source}.engine {plan}"}}
        if build := self._engines.get(_ULTRALYTICS):
            header = self._ultralytics.header(build.made, build.settings.dla_core)
            write_bytes(folder / "ultralytics.header", header)
            joined = f"cat ultralytics.header {build.name}.engine > ultralytics.engine"
            copies[build.name] = {"ultralytics.engine": joined}
        script = build_script(self._engines.values(), self.builds.version, copies)
        write_text(folder / "trtexec.sh", script)

    def _write_recipe(self, folder: Path) -> None:
        """The first image goes under `input`, and any others under `further_inputs`."""
        inputs = self.nvinfer.inputs
        recipe = self.nvinfer.recipe
        every: dict[str, Any] = {**inputs.images, **inputs.others}
        only_name = name_of(self._deployed.made.graph.inputs[0])
        listed = [{"name": name or only_name, **asdict(each)} for name, each in every.items()]
        cores = {name: build.settings.dla_core for name, build in self._engines.items()}
        content = {
            "format_version": FORMAT_VERSION,
            "input": listed[0],
            **({"further_inputs": listed[1:]} if listed[1:] else {}),
            "recipe": asdict(recipe) if recipe else None,
            "is_own_recipe": recipe is not None and type(recipe) is not Recipe,
            "class_scores": self._class_scores,
            "objects": self._reading.to_json() if self.nvinfer.is_detector else None,
            "dla_cores": {name: core for name, core in cores.items() if core is not None},
            "version_compatible": self.builds.settings.version_compatible,
        }
        write_json(folder / "recipe.json", content)

    def _checked(self, build: EngineBuild) -> CheckedModel:
        reference = self.builds.graphs[REFERENCE]
        if build.name == _DEEPSTREAM:
            reference = self.nvinfer.graph(reference)
            reading = self.nvinfer.reading(reference)
            return CheckedModel(build, reference, reading, adapt=self.nvinfer.feed)
        precisions: dict[str, str | None] = {name: name for name in self.builds.graphs}
        if self.builds.is_for_dla:  # whose engine then stands for INT8
            precisions |= {DLA: "int8", "int8": None}
        return CheckedModel(build, reference, self._reading, precisions.get(build.name))

    def _write_triton(self, folder: Path) -> None:
        outputs = self.nvinfer.outputs
        fixed = {n: each for n, each in outputs.by_name.items() if n not in outputs.facts.varying}
        config = triton_config(self._deployed, self.builds.version, fixed, self._class_scores)
        model = folder / "triton" / MODEL_NAME
        (model / "1").mkdir(parents=True)
        write_text(model / "config.pbtxt", config)
        if self._class_scores:
            shutil.copyfile(folder / "labels.txt", model / "labels.txt")

    def _write_deepstream(self, folder: Path) -> None:
        build = self._engines.get(_DEEPSTREAM, self._deployed)
        # The least that the engine takes, since each frame of a batch comes from its own stream.
        ranges = build.first.job.ranges.values()
        batch = fixed_batch(build.made.graph) or next(least[0] or 1 for least, _, _ in ranges)
        dla_core = build.settings.dla_core
        groups = self.nvinfer.settings(
            build.name, self.precision, batch, len(self.labels), dla_core
        )
        write_text(folder / "nvinfer.txt", key_file(groups))
        write_text(folder / deepstream.LABELS_NAME, self.nvinfer.labels_text(self.labels))
        app = app_settings(batch, draws_masks=self.nvinfer.parser == parsers.MASKS)
        write_text(folder / "deepstream_app.txt", key_file(app))
        if self.nvinfer.parser:
            write_text(folder / parsers.SCRIPT_NAME, self.nvinfer.parser.script())

    def _readme(self) -> str:
        version = self.builds.version
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_HERE),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        return environment.get_template("README.md.jinja").render(
            version=version,
            with_evaluation=self.with_evaluation,
            warnings=self.warnings,
            assurance=self.assurance,
            engines=[f"`{name}.engine`" for name in self._engines],
            has_samples=bool(len(self.samples)),
            notes=self.builds.notes(self._engines),
            deployed=self._deployed.name,
            version_compatible=self.builds.settings.version_compatible,
            obstacles=self.nvinfer.obstacles(),
            nvinfer=self.nvinfer,
            plugins=sorted({node.op_type for node in plugin_nodes(self._deployed.made.graph)}),
            libraries=shell_paths(self.builds.settings.plugins),
            has_ultralytics=_ULTRALYTICS in self._engines,
            cache_command=self.builds.plain_cache_command(self._engines[REFERENCE]),
        )

    def write(self, folder: Path) -> None:
        self._write_script(folder)
        self._write_graphs(folder)
        graphs = {name: build.made for name, build in self._engines.items()}
        write_plugins(folder, self.builds.settings.plugins, graphs)
        write_text(folder / "labels.txt", "".join(f"{label}\n" for label in self.labels))
        self._write_recipe(folder)
        for script in _SCRIPTS:
            shutil.copyfile(script, folder / script.name)
        models = list(map(self._checked, self._engines.values()))
        write_checks(
            folder, models, self.samples, self.project, with_evaluation=self.with_evaluation
        )
        self._write_triton(folder)
        if not self.nvinfer.obstacles():
            self._write_deepstream(folder)
        write_text(folder / "README.md", self._readme())
