"""`conf/` composed by Hydra, with `params.yaml` laid over it, checked against the schemas."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from narrowgauge import targets
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.plugin_libraries import files_here
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import InputRequest
from narrowgauge.common.precisions import PRECISIONS, REFERENCE
from narrowgauge.common.secrets import hide_variables
from narrowgauge.common.setting_types import DEFAULT_TUNED_FOR
from narrowgauge.configuration.conf_folder import (
    composed_by_hydra,
    group_options,
    require_option,
)
from narrowgauge.configuration.credentials import with_credentials
from narrowgauge.configuration.params import as_mapping
from narrowgauge.configuration.schema import (
    TARGET,
    Settings,
    field_names,
    instantiate,
    target_class,
    unknown,
    validate,
)
from narrowgauge.configuration.sections import GROUPS, SHARED_KEYS, NoKeys
from narrowgauge.data.dataset import Dataset, Labelling
from narrowgauge.devices.device import SshDevice
from narrowgauge.models.stand_ins import libraries_among
from narrowgauge.quantize.ranges import RangeMethod
from narrowgauge.runner.plugins import is_operator_library

_VARIABLE = re.compile(r"oc\.env:\W*(\w+)")
_TOP_KEYS = ("use", "precisions", "tuned_for", *SHARED_KEYS)
# `tuned_for` names a file as `use` does, but is a key of its own and may be interpolated.
_KEYS: dict[str, type] = SHARED_KEYS | {"tuned_for": NoKeys}
_BASES = GROUPS | {"tuned_for": "Placement"}


@dataclass(frozen=True)
class Section:
    shared: Any  # the section's dataclass in `sections`
    target: Any  # the object that `_target_` names
    settings: Settings  # what makes that object, with paths as the user wrote them


@dataclass(frozen=True)
class Configuration:
    choices: dict[str, str]
    precisions: list[str]
    tuned_for: str
    sections: dict[str, Section]
    params: Mapping[str, Any]

    def task_settings(self, *, only_measures: bool = False) -> Settings:
        """The task's settings, with the sections that it has a field for, such as `detection`.

        A stage that `only_measures` errors goes without what merely changes a score.
        """
        task = self.sections["task"]
        filled = {name: self.sections[name].shared for name in _section_fields(type(task.target))}
        if only_measures:
            filled = {name: section.for_measuring() for name, section in filled.items()}
        return task.settings | {name: asdict(section) for name, section in filled.items()}

    def labelling(self) -> Labelling | None:
        """What the evaluation samples are labelled with, if the dataset knows before it is read."""
        dataset: Dataset = self.sections["dataset"].target
        if "evaluation" in dataset.splits():
            return dataset.labelling("evaluation")
        return None if self.sections["calibration"].shared.has_budget else Labelling("nothing")

    @property
    def plugins(self) -> tuple[str, ...]:
        return BuildSettings.of(self.sections["backend"].target).plugins

    def require_plugins(self) -> None:
        """A library that is not here must be an absolute path on a remote device."""
        is_remote = isinstance(self.sections["device"].target, SshDevice)
        typed = self.sections["backend"].settings.get("plugins", ())
        for text, path in zip(typed, self.plugins, strict=False):
            if not Path(path).is_file() and not (is_remote and text.startswith("/")):
                raise NarrowgaugeError(
                    f"backend.plugins: {text} is no file here. Correct the path; or with "
                    "device=ssh, give the library's absolute path on the device."
                )

    def operator_libraries(self) -> list[Path]:
        """Those that ONNX Runtime loads here: the model's stand-ins, or else the backend's."""
        stand_ins = self.sections["model"].target.stand_in_files()
        of_backend = filter(is_operator_library, files_here(self.plugins))
        return libraries_among(stand_ins, "model.stand_ins") or list(of_backend)

    def input_request(self) -> InputRequest:
        """What the recipe, the model's keys and the dataset's arrays ask of the model's inputs."""
        model = self.sections["model"].shared
        request: InputRequest = self.sections["preprocess"].target.request()
        sizes = (model.min_size, model.max_size)
        least, most = ((size, size) if isinstance(size, int) else size for size in sizes)
        return replace(
            request,
            min_size=least,
            max_size=most,
            keep_batch=model.keep_batch,
            fills=model.inputs,
            shapes=self.sections["dataset"].target.sample_shapes(),
        )


def _section_fields(task: type) -> list[str]:
    """A user's task may have a setting of its own that is called as a section is."""
    types = get_type_hints(task)
    return [name for name in field_names(task) if types[name] is SHARED_KEYS.get(name)]


def picks_and_overrides(params: Mapping[str, Any]) -> tuple[Settings, Settings]:
    """The files that `params` picks, and the keys that it sets. `preprocess=auto` picks none."""
    picks = as_mapping(params.get("use"), "use")
    overrides: Settings = {}
    for key, value in params.items():
        if key not in _TOP_KEYS:
            raise NarrowgaugeError(unknown("a section", key, _TOP_KEYS))
        if key in GROUPS and isinstance(value, str):
            picks[key] = value  # as `dvc exp run -S calibration=max` writes it
        elif key in SHARED_KEYS:
            overrides[key] = as_mapping(value, key)
    for group in picks:
        if group not in GROUPS:
            raise NarrowgaugeError(unknown("a group", group, GROUPS, "use."))
    if picks.get("preprocess") == "auto":
        del picks["preprocess"]
    return picks, overrides


def _default_recipe(
    conf: Path, model: Section, dataset: Section, *, may_download: bool
) -> tuple[str, Settings]:
    if name := model.shared.default_preprocess:
        return name, {}
    if not may_download and model.target.is_remote():
        return "plain", {}
    if own := model.target.recipe():
        return own[0], own[1]
    if name := dataset.shared.default_preprocess:
        return name, {}
    raise NarrowgaugeError(
        "The model does not say how its images are prepared, so choose a recipe with "
        "preprocess=NAME (`use.preprocess` in params.yaml). Valid choices: "
        f"{', '.join(group_options(conf, 'preprocess'))}."
    )


def _merged(composed: Settings, overrides: Settings) -> Settings:
    try:
        merged = OmegaConf.merge(composed, overrides)
        resolved = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise NarrowgaugeError(f"{error.full_key} is not set, and is required.") from error
    except (OmegaConfBaseException, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise NarrowgaugeError(f"{getattr(error, 'full_key', '')}: {reason}") from error
    hide_variables(_VARIABLE.findall(repr([composed, overrides])), resolved)
    return as_mapping(resolved, "conf")


def _check_keys(name: str, settings: Settings) -> None:
    known = field_names(_KEYS[name])
    if base := _BASES.get(name):
        schema = target_class(name, settings)
        if not issubclass(schema, getattr(targets, base)):
            raise NarrowgaugeError(
                f"{name}.{TARGET}: {schema.__name__} must derive from narrowgauge.targets.{base}."
            )
        filled = _section_fields(schema) if name == "task" else []
        known += [key for key in field_names(schema) if key not in filled]
    for key in settings:
        if key not in known and not (key == TARGET and base):
            raise NarrowgaugeError(unknown("a setting here", key, known or ["none"], f"{name}."))


def _section(name: str, settings: Settings, root: Path) -> Section:
    shared_keys = field_names(_KEYS[name])
    shared: Any = validate(
        _KEYS[name], name, {k: settings[k] for k in settings if k in shared_keys}
    )
    own = {key: value for key, value in settings.items() if key not in asdict(shared)}
    return Section(shared, instantiate(name, own, root) if name in _BASES else None, own)


def _precisions(value: object) -> list[str]:
    if not isinstance(value, list):
        raise NarrowgaugeError(f"precisions is {value!r}, and must be a list such as [fp32, int8].")
    for precision in value:
        if not isinstance(precision, str) or precision not in PRECISIONS:
            raise NarrowgaugeError(f"precisions: {unknown('a precision', precision, PRECISIONS)}")
    if REFERENCE not in value or len(set(value)) < len(value):
        raise NarrowgaugeError(
            f"precisions is {value}. Name each once, and include fp32, which is the reference."
        )
    return [precision for precision in PRECISIONS if precision in value]


def _check_dla_settings(sections: Mapping[str, Section]) -> None:
    calibration = sections["calibration"]
    if not sections["tuned_for"].target.is_implicit:
        if getattr(sections["backend"].target, "dla_core", None) is not None:
            raise NarrowgaugeError("backend.dla_core needs a graph for DLA. Set tuned_for=dla.")
        return
    for key in ("extra_nodes", "shifting_padded"):
        if getattr(calibration.shared, key, None) or getattr(calibration.target, key, None):
            raise NarrowgaugeError(
                f"calibration.{key} adds nodes that DLA does not have. Turn it off, or choose "
                "another tuned_for."
            )


def compose(
    conf: Path, params: Mapping[str, Any], root: Path, *, may_download: bool = True
) -> Configuration:
    """The checked configuration. Relative paths in the settings start from `root`.

    Unless it `may_download`, a plain recipe stands for that of a remote model, to check the rest.
    """
    choices, overrides = picks_and_overrides(params)
    overrides = with_credentials(overrides, root)
    overrides["tuned_for"] = tuned_for = params.get("tuned_for", DEFAULT_TUNED_FOR)
    if "${" in str(tuned_for):
        tuned_for = _merged(composed_by_hydra(conf, choices), overrides)["tuned_for"]
    require_option(conf, "tuned_for", tuned_for, "a runtime to tune for")
    composed = composed_by_hydra(conf, choices | {"tuned_for": tuned_for})
    placement = _merged(composed.pop("tuned_for"), {})
    _check_keys("tuned_for", placement)
    for name in composed.keys() - SHARED_KEYS.keys():
        raise NarrowgaugeError(f"{conf}: {unknown('a section', name, SHARED_KEYS)}")

    def checked(names: list[str]) -> dict[str, Section]:
        # Keys come first: a misspelt one best explains a required one that is missing.
        for name in names:
            _check_keys(name, {**as_mapping(composed.get(name), name), **overrides.get(name, {})})
        merged = _merged(composed, overrides)
        return {name: _section(name, merged.get(name, {}), root) for name in names}

    sections = checked([name for name in SHARED_KEYS if name != "preprocess"])
    sections["tuned_for"] = _section("tuned_for", placement, root)
    # A project that names its recipe must work from DVC's cache, with no access to the model's URL.
    needs_model = may_download and "preprocess" not in composed
    defaults = sections["model"].target.defaults(may_download=needs_model)
    for name, own in defaults.items():
        composed[name] = own | as_mapping(composed.get(name), name)
    sections |= checked(list(defaults))
    if "preprocess" not in composed:
        choices["preprocess"], own = _default_recipe(
            conf, sections["model"], sections["dataset"], may_download=may_download
        )
        composed["preprocess"] = composed_by_hydra(conf, choices)["preprocess"] | own
    sections |= checked(["preprocess"])
    method = sections["calibration"]
    needs_samples = isinstance(method.target, RangeMethod) or method.shared.has_budget
    if needs_samples and "calibration" not in sections["dataset"].target.splits():
        raise NarrowgaugeError(
            "dataset.calibration is not set. Only calibration=cache, with no budget, needs none."
        )
    precisions = _precisions(params.get("precisions"))
    _check_dla_settings(sections)
    return Configuration(choices, precisions, tuned_for, sections, params)
