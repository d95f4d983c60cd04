"""The configuration, cut into one file for each stage, with all that it depends on and no more."""

import logging
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from narrowgauge.backends.backend import OnnxRuntime
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.host_signs import OFFLINE_VARIABLE
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest
from narrowgauge.common.precisions import PRECISIONS, QUANTIZED
from narrowgauge.common.setting_types import SPLITS, Split
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration, compose
from narrowgauge.configuration.conf_folder import packaged_conf, yaml_files
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.provenance import flat_settings, model_name, params_hash
from narrowgauge.configuration.schema import TARGET, Settings, field_names, instantiate
from narrowgauge.configuration.tuned_file import read_tuned
from narrowgauge.data.dataset import Labelling
from narrowgauge.data.files.folders import walk
from narrowgauge.data.labels.target_rules import TargetRules
from narrowgauge.data.selection import Draw
from narrowgauge.devices.device import SshDevice
from narrowgauge.pipeline.freshness.fingerprints import files_fingerprint
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.freshness.sources import source_fingerprints
from narrowgauge.pipeline.settings.hidden_settings import with_secrets_hidden
from narrowgauge.pipeline.settings.settings_file import NoSettings, Target
from narrowgauge.pipeline.stages.build import BuildStageSettings
from narrowgauge.pipeline.stages.decode import DecodeSettings
from narrowgauge.pipeline.stages.evaluate import EvaluateSettings
from narrowgauge.pipeline.stages.fetch_dataset import FetchDatasetSettings
from narrowgauge.pipeline.stages.fetch_model import FetchModelSettings
from narrowgauge.pipeline.stages.import_model import ImportSettings
from narrowgauge.pipeline.stages.measure import MeasureSettings
from narrowgauge.pipeline.stages.quantize import QuantizeSettings
from narrowgauge.pipeline.stages.rank_layers import RankSettings
from narrowgauge.pipeline.stages.report import Presentation, ReportSettings
from narrowgauge.pipeline.stages.search_recipes import SearchSettings
from narrowgauge.pipeline.table import settings_files
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.tuned import Tuned

log = logging.getLogger(__name__)


def _from_project(path: Path) -> str:
    root = paths.user_root()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


class Resolver:
    """Has a method of each stage's name, which gives that stage's settings."""

    def __init__(
        self,
        configuration: Configuration,
        memo: Memo,
        on_this_host: bool,
        tuned_file: Path | None = None,
    ) -> None:
        self._tuned_file = tuned_file
        self._configuration = configuration
        self._sections = configuration.sections
        self._memo = memo
        self._on_this_host = on_this_host
        self.versions: dict[str, str] = {}  # of the libraries behind the stages resolved so far

    def _target(self, section: str) -> Target[Any]:
        return Target(section, self._sections[section].settings)

    def _decoding(self, *, only_measures: bool) -> dict[str, Any]:
        """The fields of `DecodingSettings`."""
        return {
            "task": Target("task", self._configuration.task_settings(only_measures=only_measures)),
            "output": self._sections["model"].shared.output,
            "labelling": self._labelling,
        }

    @cached_property
    def _labelling(self) -> Labelling | None:
        return self._configuration.labelling()

    @cached_property
    def _building_site(self) -> dict[str, Any]:
        """The fields of `SiteSettings`. No remote device is reached here, so CI needs none."""
        backend, device = (self._sections[name] for name in ("backend", "device"))
        if os.environ.get(OFFLINE_VARIABLE):
            only_graphs = Target[Any]("backend", {TARGET: "narrowgauge.targets.OnnxRuntime"})
            return {"backend": only_graphs, "builder": OnnxRuntime().describe()}
        if isinstance(device.target, SshDevice):
            backend.target.remote_library()  # which refuses a backend that cannot travel
            unnamed = {key: value for key, value in device.settings.items() if key != "name"}
            return {"backend": self._target("backend"), "device": Target("device", unnamed)}
        builder = backend.target.describe() if self._on_this_host else None
        return {"backend": self._target("backend"), "builder": builder}

    @cached_property
    def _running_site(self) -> dict[str, Any]:
        site = self._building_site
        runs_here = site.get("builder") and site["backend"].make().runs_engines()
        return site if runs_here or "device" in site else {}

    @cached_property
    def _tuned(self) -> Tuned | None:
        if self._tuned_file is None:
            return None
        self._memo.watch([self._tuned_file])
        tuned = read_tuned(self._tuned_file)
        if tuned and tuned.plan_for("fp8") and "fp8" not in self._configuration.precisions:
            raise NarrowgaugeError(
                f"{paths.TUNED} has layers in FP8. Add fp8 to `precisions` in {paths.PARAMS}, or "
                "run `narrowgauge tune` again."
            )
        return tuned

    def fetch_dataset(self) -> FetchDatasetSettings:
        return FetchDatasetSettings(self._target("dataset"))

    def fetch_model(self) -> FetchModelSettings:
        return FetchModelSettings(self._target("model"))

    def import_model(self) -> ImportSettings:
        libraries = self._configuration.operator_libraries()
        return ImportSettings(
            model=self._target("model"),
            request=self._configuration.input_request(),
            operator_libraries={_from_project(path): digest(path) for path in libraries},
            expects_plugins=bool(self._configuration.plugins),
            label_offset=self._sections["model"].shared.label_offset,
            **self._decoding(only_measures=True),
        )

    def _target_rules(self, split: Split) -> Target[Any]:
        # From the project's folder, so that paths stay as the user wrote them.
        task = instantiate("task", self._configuration.task_settings(), Path())
        name = f"{TargetRules.__module__}.{TargetRules.__name__}"
        return Target("targets", {TARGET: name, **asdict(task.target_rules(split))})

    def decode(self, split: Split) -> DecodeSettings:
        dataset = self._sections["dataset"]
        calibration = self._sections["calibration"].shared
        decode = self._sections["decode"].shared
        other_splits = tuple(name for name in SPLITS if name != split)
        own_keys = {k: v for k, v in dataset.settings.items() if not k.startswith(other_splits)}
        return DecodeSettings(
            dataset=Target("dataset", own_keys),
            recipe=self._target("preprocess"),
            draw=Draw(calibration.samples, calibration.seed) if split == "calibration" else None,
            skip_unreadable=dataset.shared.skip_unreadable,
            samples_per_file=decode.samples_per_file,
            as_bytes=decode.evaluation_as_bytes if split == "evaluation" else False,
            rules=self._target_rules(split),
        )

    def search_recipes(self) -> SearchSettings:
        return SearchSettings(
            **self._decoding(only_measures=False),
            label_offset=self._sections["model"].shared.label_offset,
            samples=self._sections["report"].shared.recipe_samples,
        )

    def calibrate(self) -> NoSettings:
        return NoSettings()

    def quantize(self) -> QuantizeSettings:
        method = self._sections["calibration"]
        options = {key: getattr(method.shared, key) for key in field_names(Int8Options)}
        # Only a budget scores outputs, so only then may the settings for that rerun the stage.
        has_budget = method.shared.has_budget
        # `export` writes the float graphs and INT8's, whichever precisions are evaluated.
        wanted = {*self._configuration.precisions, INT8.name}
        return QuantizeSettings(
            precisions=[name for name in PRECISIONS if name in wanted or name not in QUANTIZED],
            method=self._target("calibration"),
            options=Int8Options(**options),
            placement=self._target("tuned_for"),
            label_offset=self._sections["model"].shared.label_offset if has_budget else 0,
            tuned=self._tuned and self._tuned.deciding(),
            **self._decoding(only_measures=not has_budget),
        )

    def rank_layers(self) -> RankSettings:
        calibration = self._sections["calibration"].shared
        quantized = (name for name in self._configuration.precisions if name in QUANTIZED)
        return RankSettings(
            precision=next(quantized, INT8.name),
            **self._decoding(only_measures=True),
            samples=self._sections["report"].shared.ranking_samples,
            float_type=calibration.float_type,
            exclude=calibration.exclude,
            exclude_types=calibration.exclude_types,
        )

    def build(self) -> BuildStageSettings:
        is_for_dla = self._sections["tuned_for"].target.is_implicit
        return BuildStageSettings(**self._building_site, is_for_dla=is_for_dla)

    def evaluate(self) -> EvaluateSettings:
        return EvaluateSettings(**self._decoding(only_measures=False), **self._running_site)

    def measure(self) -> MeasureSettings:
        precisions = self._configuration.precisions if self._running_site else []
        return MeasureSettings(**self._running_site, precisions=precisions)

    def report(self) -> ReportSettings:
        configuration = self._configuration
        backend = self._sections["backend"].target
        attached = [paths.MEASUREMENTS, *walk(paths.MEASUREMENTS)]
        is_tuned = self._tuned and self._tuned.plan
        flat = flat_settings(configuration)
        libraries = dict(sorted(self.versions.items()))
        return ReportSettings(
            **self._decoding(only_measures=False),
            precisions=configuration.precisions,
            tuned_for=configuration.tuned_for,
            linted_as=self._sections["tuned_for"].target.linted_as,
            build=BuildSettings.of(backend).portable(),
            runs_graphs=isinstance(backend, OnnxRuntime),
            device_name=self._sections["device"].target.name,
            attached=files_fingerprint(attached, self._memo),
            frontier=(self._memo.digest(paths.FRONTIER) or "") if is_tuned else None,
            label_offset=self._sections["model"].shared.label_offset,
            model_name=model_name(flat),
            params_hash=params_hash(configuration.params),
            versions={"narrowgauge": metadata.version("narrowgauge"), **libraries},
            presentation=Presentation(limits=self._sections["compare"].shared, settings=flat),
        )


def stage_files(
    configuration: Configuration, memo: Memo, *, on_this_host: bool = True
) -> dict[str, Settings]:
    """The content of each file in `artifacts/config`, by its name."""
    configuration.require_plugins()
    memo.watch(map(Path, configuration.plugins))  # whichever stages use them
    resolver = Resolver(configuration, memo, on_this_host, paths.TUNED)
    # Any stage that opens a graph needs them. Their hashes are in the graph itself.
    libraries = {"library_paths": list(map(_from_project, configuration.operator_libraries()))}
    files = {}
    for stage, item in settings_files():
        resolve: Callable[..., Any] = getattr(resolver, stage.name)
        settings = resolve(item) if item else resolve()
        sources = source_fingerprints(stage, item, settings, memo)
        resolver.versions |= sources["code"]["versions"]
        files[stage.settings_name(item)] = (
            asdict(with_secrets_hidden(settings)) | sources | libraries
        )
    return files


def _where_models_run(configuration: Configuration) -> str:
    if os.environ.get(OFFLINE_VARIABLE):
        return f"device: none, since {OFFLINE_VARIABLE} is set; attached measurements stand for it"
    device = configuration.sections["device"].target
    if isinstance(device, SshDevice):
        return f"device: {device.host}, by SSH"
    return f"backend: {configuration.sections['backend'].target.explain()}"


def resolve_project(memo: Memo) -> dict[str, Settings]:
    """The stage files of the project in the current folder. `memo` records what they rest on."""
    memo.watch([paths.PARAMS, paths.CONF, *walk(paths.CONF), *yaml_files(packaged_conf())])
    params = read_params(paths.PARAMS)
    try:
        configuration = compose(paths.CONF, params, paths.user_root())
    except NarrowgaugeError as error:
        raise NarrowgaugeError(f"{paths.PARAMS}: {error}") from error
    files = stage_files(configuration, memo)
    files[paths.WORKERS.stem] = {"decode": configuration.sections["decode"].shared.workers}
    log.info("recipe: %s", configuration.choices["preprocess"])
    log.info("tuned for: %s", configuration.tuned_for)
    log.info("%s", _where_models_run(configuration))
    return files
