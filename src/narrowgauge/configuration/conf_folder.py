"""A project's `conf/` with the package's own beneath it, composed by Hydra."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.configuration.params import as_mapping, read_params
from narrowgauge.configuration.schema import Settings, unknown
from narrowgauge.configuration.template import PRIMARY, require_upgraded, template_folder


def packaged_conf() -> Path:
    return template_folder() / paths.CONF


def group_options(conf: Path, group: str) -> list[str]:
    folders = (conf / group, packaged_conf() / group)
    return sorted({path.stem for folder in folders for path in folder.glob("*.yaml")})


def require_option(conf: Path, group: str, name: object, kind: str) -> None:
    """Refuse a name that the group has no file for. `kind` says what such a file is."""
    options = group_options(conf, group)
    if name not in options:
        choices = [*options, "auto"] if group == "preprocess" else options
        typed = "null" if name is None else name
        raise NarrowgaugeError(unknown(kind, typed, choices, f"{group}="))


def yaml_files(conf: Path) -> Iterator[Path]:
    """The YAML files in a folder and below it, in linked folders too."""
    for path in sorted(conf.iterdir()):
        if path.is_dir():
            yield from yaml_files(path)
        elif path.suffix == ".yaml" and path.is_file():
            yield path


def _default_picks(conf: Path) -> Settings:
    entries = read_params(conf / PRIMARY.name).get("defaults") or []
    return {k: v for entry in entries if isinstance(entry, dict) for k, v in entry.items()}


def _overrides(conf: Path, picks: Mapping[str, Any]) -> list[str]:
    """The picks in Hydra's syntax. The package's defaults fill what the project leaves open."""
    own = _default_picks(conf)
    ours = {k: v for k, v in _default_picks(packaged_conf()).items() if v and k not in own}
    beneath = QuotedString(f"file://{packaged_conf()}", Quote.single).with_quotes()
    return [
        f"hydra.searchpath=[{beneath}]",
        *(f"{'' if k in own else '+'}{k}='{name}'" for k, name in {**ours, **picks}.items()),
    ]


def composed_by_hydra(conf: Path, picks: Mapping[str, Any]) -> Settings:
    """What config.yaml and the picked files hold together, with interpolations left as they are."""
    require_upgraded(conf)
    for group, name in picks.items():
        require_option(conf, group, name, f"a file in conf/{group}/")
    try:
        with hydra.initialize_config_dir(str(conf.absolute()), version_base="1.3"):
            composed = hydra.compose(PRIMARY.stem, _overrides(conf, picks))
    except RecursionError as error:
        raise NarrowgaugeError(
            f"A file in {conf} starts from itself, through its `defaults`. Give it a name that "
            "none of the package's files has."
        ) from error
    except (HydraException, yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        raise NarrowgaugeError(f"{conf} cannot be composed: {error}") from error
    settings = as_mapping(OmegaConf.to_container(composed), str(conf))
    del settings["format_version"]
    return settings
