"""The exported folder: everything in it, from a model that is ready to deploy."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import onnx_ir as ir

from narrowgauge.common.feeds import Feed, fixed_batch
from narrowgauge.common.files import write_json, write_text
from narrowgauge.common.graphs import name_of, save_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.data import resize
from narrowgauge.data.recipe import Recipe
from narrowgauge.deployment import deepstream
from narrowgauge.deployment.builds import DLA_CACHE, PLAIN_CACHE, Builds
from narrowgauge.deployment.deepstream import Nvinfer
from narrowgauge.deployment.samples import save_samples
from narrowgauge.deployment.triton import MODEL_NAME, triton_config
from narrowgauge.deployment.trtexec import EngineBuild, trtexec_command
from narrowgauge.quantize.cache import CalibrationCache

FORMAT_VERSION = 1
_HERE = Path(__file__).parent
_SCRIPTS = (_HERE / "target/infer.py", _HERE / "target/check.py", Path(resize.__file__))
# JetPack keeps trtexec in a folder that is not on the path.
_SCRIPT_START = 'set -e\ncd "$(dirname "$0")"\nPATH="$PATH:/usr/src/tensorrt/bin"'
_DEEPSTREAM = "deepstream"


@dataclass(frozen=True, kw_only=True)
class Bundle:
    builds: Builds
    measured_graphs: Mapping[str, ir.Model]  # by precision
    precision: str  # the one that DeepStream and Triton get
    nvinfer: Nvinfer
    labels: Sequence[str]
    samples: Sequence[Feed]
    plain_scales: dict[str, float]
    measured: str  # a sentence on whether these graphs were

    @cached_property
    def _deployed(self) -> EngineBuild:
        is_on_dla = self.builds.dla and self.precision == "int8"
        return self.builds.by_name()["dla" if is_on_dla else self.precision]

    @cached_property
    def _engines(self) -> dict[str, EngineBuild]:
        engines = self.builds.by_name()
        if not self.nvinfer.obstacles() and self.nvinfer.needs_own_graph:
            model = self.nvinfer.graph(self._deployed.model)
            own = replace(self._deployed, name=_DEEPSTREAM, graph="deepstream.onnx", model=model)
            engines[_DEEPSTREAM] = own
        # Last, so that a target without FP8 has the others before it fails.
        return dict(sorted(engines.items(), key=lambda each: each[0] == "fp8"))

    @property
    def _has_samples(self) -> bool:
        return bool(self.samples) and not self.nvinfer.outputs.facts.data_sized

    @property
    def _class_scores(self) -> str | None:
        outputs = self.nvinfer.outputs
        return (
            outputs.main_name or next(iter(outputs.by_name)) if self.nvinfer.is_classifier else None
        )

    def _write_graphs(self, folder: Path) -> None:
        files = {f"{precision}.onnx": model for precision, model in self.builds.graphs.items()}
        files |= {build.graph: build.model for build in self._engines.values()}
        for name, model in files.items():
            save_graph(model, folder / name)
        header = self.builds.version.cache_header
        if self.builds.version.reads_caches:
            CalibrationCache(header, self.plain_scales).save(folder / PLAIN_CACHE)
        if self.builds.dla:
            CalibrationCache(header, self.builds.dla.scales).save(folder / DLA_CACHE)

    def _write_script(self, folder: Path) -> None:
        lines = [_SCRIPT_START]
        for build in self._engines.values():
            lines.append(trtexec_command(build, self.builds.version))
            if build.name == self._deployed.name:
                place = f"triton/{MODEL_NAME}/1"
                lines += [f"mkdir -p {place}", f"cp {build.name}.engine {place}/model.plan"]
        write_text(folder / "trtexec.sh", "\n".join([*lines, ""]))

    def _write_recipe(self, folder: Path) -> None:
        """The first image goes under `input`, and any others under `further_inputs`."""
        inputs = self.nvinfer.inputs
        recipe = self.nvinfer.recipe
        every: dict[str, Any] = {**inputs.images, **inputs.others}
        only_name = name_of(self._deployed.model.graph.inputs[0])
        listed = [{"name": name or only_name, **asdict(each)} for name, each in every.items()]
        cores = {name: build.settings.dla_core for name, build in self._engines.items()}
        content = {
            "format_version": FORMAT_VERSION,
            "input": listed[0],
            **({"further_inputs": listed[1:]} if listed[1:] else {}),
            "recipe": asdict(recipe) if recipe else None,
            "is_own_recipe": recipe is not None and type(recipe) is not Recipe,
            "class_scores": self._class_scores,
            "engines": list(self._engines),
            "dla_cores": {name: core for name, core in cores.items() if core is not None},
            "version_compatible": self.builds.settings.version_compatible,
        }
        write_json(folder / "recipe.json", content)

    def _write_samples(self, folder: Path) -> None:
        for name in self._engines:
            precision = {"dla": "int8", _DEEPSTREAM: self.precision}.get(name, name)
            graph, reference = (self.measured_graphs[each] for each in (precision, REFERENCE))
            feeds = self.samples
            if name == _DEEPSTREAM:
                graph, reference = map(self.nvinfer.graph, (graph, reference))
                feeds = list(map(self.nvinfer.feed, feeds))
            save_samples(folder / "samples" / name, graph, reference, feeds)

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
        batch = fixed_batch(build.model.graph) or build.settings.opt_batch
        dla_core = build.settings.dla_core
        groups = self.nvinfer.settings(
            build.name, self.precision, batch, len(self.labels), dla_core
        )
        write_text(folder / "nvinfer.txt", deepstream.key_file(groups))
        write_text(folder / deepstream.LABELS_NAME, self.nvinfer.labels_text(self.labels))
        write_text(folder / "deepstream_app.txt", deepstream.key_file(deepstream.app_settings()))

    def _readme(self) -> str:
        version = self.builds.version
        from_cache = self.builds.from_plain_cache() if version.reads_caches else None
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_HERE),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        return environment.get_template("README.md.jinja").render(
            version=version,
            measured=self.measured,
            engines=[f"`{name}.engine`" for name in self._engines],
            has_samples=self._has_samples,
            notes=self.builds.notes(),
            deployed=self._deployed.name,
            version_compatible=self.builds.settings.version_compatible,
            obstacles=self.nvinfer.obstacles(),
            nvinfer=self.nvinfer,
            parser=deepstream.PARSER,
            cache_command=from_cache and trtexec_command(from_cache, version),
        )

    def write(self, folder: Path) -> None:
        self._write_script(folder)
        self._write_graphs(folder)
        write_text(folder / "labels.txt", "".join(f"{label}\n" for label in self.labels))
        self._write_recipe(folder)
        for script in _SCRIPTS:
            shutil.copyfile(script, folder / script.name)
        if self._has_samples:
            self._write_samples(folder)
        self._write_triton(folder)
        if not self.nvinfer.obstacles():
            self._write_deepstream(folder)
        write_text(folder / "README.md", self._readme())
