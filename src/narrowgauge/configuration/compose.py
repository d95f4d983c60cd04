"""`conf/` composed by Hydra, with `params.yaml` laid over it, checked against the schemas."""

import io
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import hydra
import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from narrowgauge import targets
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text
from narrowgauge.configuration.schema import (
    TARGET,
    Settings,
    field_names,
    instantiate,
    target_class,
    unknown,
    validate,
)
from narrowgauge.configuration.sections import GROUPS, SHARED_KEYS
from narrowgauge.quantize.ranges import RangeMethod
from narrowgauge.common.setting_types import DEFAULT_TUNED_FOR, PRECISIONS, TunedFor

PROJECT_FORMAT = 1
_TOP_KEYS = ("use", "precisions", "tuned_for", *SHARED_KEYS)


@dataclass(frozen=True)
class Section:
    shared: Any  # the section's dataclass in `sections`
    target: Any  # the object that `_target_` names
    settings: Settings  # what makes that object, with paths as the user wrote them


@dataclass(frozen=True)
class Configuration:
    choices: dict[str, str]
    precisions: list[str]
    tuned_for: TunedFor
    sections: dict[str, Section]
    params: Mapping[str, Any]


def read_params(path: Path) -> Settings:
    return parse_params(read_text(existing(path, "The project's settings")), str(path))


def parse_params(text: str, path: str) -> Settings:
    try:
        # OmegaConf's loader, since PyYAML's own reads 1e-5 as text and allows a key twice.
        params = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise NarrowgaugeError(
            f"{path}, line {line}: {error.problem}. Indent with spaces, and put single quotes "
            "around values with special characters."
        ) from error
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise NarrowgaugeError(f"{path}: {error}\nWrite `key: value` lines.") from error
    if not isinstance(params, dict):
        raise NarrowgaugeError(f"{path} holds a list. Write `key: value` lines.")
    return {str(key): value for key, value in params.items()}


def _mapping(value: object, key: str) -> Settings:
    if value is not None and not isinstance(value, dict):
        raise NarrowgaugeError(f"{key} is {value!r}, and must hold `key: value` pairs.")
    return {str(name): item for name, item in (value or {}).items()}


def _picks_and_overrides(params: Mapping[str, Any]) -> tuple[Settings, Settings]:
    picks = _mapping(params.get("use"), "use")
    overrides: Settings = {}
    for key, value in params.items():
        if key not in _TOP_KEYS:
            raise NarrowgaugeError(unknown("a section", key, _TOP_KEYS))
        if key in GROUPS and isinstance(value, str):
            picks[key] = value  # as `dvc exp run -S calibration=max` writes it
        elif key in SHARED_KEYS:
            overrides[key] = _mapping(value, key)
    for group in picks:
        if group not in GROUPS:
            raise NarrowgaugeError(unknown("a group", group, GROUPS, "use."))
    return picks, overrides


def group_options(conf: Path, group: str) -> list[str]:
    return sorted(path.stem for path in (conf / group).glob("*.yaml"))


def _hydra(conf: Path, picks: Mapping[str, Any]) -> Settings:
    for group, name in picks.items():
        if name not in group_options(conf, group):
            choices = group_options(conf, group) + (["auto"] if group == "preprocess" else [])
            raise NarrowgaugeError(unknown(f"a file in conf/{group}/", name, choices, f"{group}="))
    try:
        with hydra.initialize_config_dir(str(conf.absolute()), version_base="1.3"):
            overrides = [f"{group}='{name}'" for group, name in picks.items()]
            composed = OmegaConf.to_container(hydra.compose("config", overrides))
    except (HydraException, yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        raise NarrowgaugeError(f"{conf} cannot be composed: {error}") from error
    return _mapping(composed, str(conf))


def choose_files(conf: Path, params: Mapping[str, Any]) -> tuple[Settings, Settings]:
    """Return the files that `params` picks, and what they hold. `preprocess=auto` picks none."""
    picks = _picks_and_overrides(params)[0]
    if picks.get("preprocess") == "auto":
        del picks["preprocess"]
    return picks, _hydra(conf, picks)


def _default_recipe(conf: Path, model: Section, dataset: Section) -> tuple[str, Settings]:
    if name := model.shared.default_preprocess:
        return name, {}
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
        return _mapping(OmegaConf.to_container(merged, resolve=True, throw_on_missing=True), "conf")
    except MissingMandatoryValue as error:
        raise NarrowgaugeError(f"{error.full_key} is not set, and is required.") from error
    except (OmegaConfBaseException, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise NarrowgaugeError(f"{getattr(error, 'full_key', '')}: {reason}") from error


def _check_keys(name: str, settings: Settings) -> None:
    known = field_names(SHARED_KEYS[name])
    if name in GROUPS:
        schema = target_class(name, settings)
        if not issubclass(schema, getattr(targets, GROUPS[name])):
            raise NarrowgaugeError(
                f"{name}.{TARGET}: {schema.__name__} must derive from "
                f"narrowgauge.targets.{GROUPS[name]}."
            )
        known += field_names(schema)
    for key in settings:
        if key not in known and (key != TARGET or name not in GROUPS):
            raise NarrowgaugeError(unknown("a setting here", key, known or ["none"], f"{name}."))


def _section(name: str, settings: Settings, root: Path) -> Section:
    shared_keys = field_names(SHARED_KEYS[name])
    shared: Any = validate(
        SHARED_KEYS[name], name, {k: settings[k] for k in settings if k in shared_keys}
    )
    own = {key: value for key, value in settings.items() if key not in asdict(shared)}
    return Section(shared, instantiate(name, own, root) if name in GROUPS else None, own)


def _precisions(value: object) -> list[str]:
    if not isinstance(value, list):
        raise NarrowgaugeError(f"precisions is {value!r}, and must be a list such as [fp32, int8].")
    for precision in value:
        if precision not in PRECISIONS:
            raise NarrowgaugeError(f"precisions: {unknown('a precision', precision, PRECISIONS)}")
    if "fp32" not in value or len(set(value)) < len(value):
        raise NarrowgaugeError(
            f"precisions is {value}. Name each once, and include fp32, which is the reference."
        )
    return [precision for precision in PRECISIONS if precision in value]


def _tuned_for(value: object) -> TunedFor:
    choices: tuple[TunedFor, ...] = get_args(TunedFor)
    if value not in choices:
        typed = "null" if value is None else value
        raise NarrowgaugeError(unknown("a runtime to tune for", typed, choices, "tuned_for="))
    return choices[choices.index(value)]


def compose(conf: Path, params: Mapping[str, Any], root: Path) -> Configuration:
    """Relative paths in the settings start from `root`."""
    choices, composed = choose_files(conf, params)
    if (version := composed.pop("format_version", None)) != PROJECT_FORMAT:
        raise NarrowgaugeError(
            f"{conf / 'config.yaml'} has format version {version}, and this narrowgauge reads "
            f"version {PROJECT_FORMAT}. Upgrade narrowgauge."
        )
    overrides = _picks_and_overrides(params)[1]
    # The default is here and not in conf/, since a project's conf/ may be older than the setting.
    overrides["tuned_for"] = params.get("tuned_for", DEFAULT_TUNED_FOR)
    for name in composed:
        if name not in SHARED_KEYS:
            raise NarrowgaugeError(f"{conf}: {unknown('a section', name, SHARED_KEYS)}")

    def checked(names: list[str]) -> dict[str, Section]:
        # Keys come first: a misspelt one best explains a required one that is missing.
        for name in names:
            _check_keys(name, {**_mapping(composed.get(name), name), **overrides.get(name, {})})
        merged = _merged(composed, overrides)
        return {name: _section(name, merged.get(name, {}), root) for name in names}

    sections = checked([name for name in SHARED_KEYS if name != "preprocess"])
    if "preprocess" not in composed:
        choices["preprocess"], own = _default_recipe(conf, sections["model"], sections["dataset"])
        composed["preprocess"] = _hydra(conf, choices)["preprocess"] | own
    sections |= checked(["preprocess"])
    method = sections["calibration"]
    needs_samples = isinstance(method.target, RangeMethod) or method.shared.has_budget
    if needs_samples and "calibration" not in sections["dataset"].target.splits():
        raise NarrowgaugeError(
            "dataset.calibration is not set. Only calibration=cache, with no budget, needs none."
        )
    precisions = _precisions(params.get("precisions"))
    tuned_for = _tuned_for(_merged(composed, overrides)["tuned_for"])
    return Configuration(choices, precisions, tuned_for, sections, params)
