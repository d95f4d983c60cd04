"""A project's `conf/` with the package's own beneath it, composed by Hydra."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.stored_format import checked_version
from narrowgauge.configuration import paths
from narrowgauge.configuration.params import as_mapping, read_params
from narrowgauge.configuration.schema import Settings, unknown
from narrowgauge.configuration.template import (
    PROJECT_FORMAT,
    is_added_after,
    released_text,
    template_folder,
)

PRIMARY = "config.yaml"


def packaged_conf() -> Path:
    return template_folder() / paths.CONF


def project_format(conf: Path) -> int:
    """The version of a project's layout. One that is newer than this release is refused."""
    found = read_params(conf / PRIMARY).get("format_version")
    return checked_version(conf / PRIMARY, found, PROJECT_FORMAT)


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


def _is_edited(path: Path, name: Path, version: int) -> bool:
    """Whether a project's copy of a packaged file differs from the one that it was given."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return text != released_text(paths.CONF / name, version)


def file_in_force(conf: Path, name: Path, version: int) -> Path:
    """The project's file of this name if it is the user's own or edited, and else the package's."""
    own = conf / name
    packaged = packaged_conf() / name
    if not packaged.is_file() or (own.is_file() and _is_edited(own, name, version)):
        return own
    return packaged


def option_settings(conf: Path, group: str, name: str) -> Settings:
    """What one file of a group holds."""
    return read_params(file_in_force(conf, Path(group, f"{name}.yaml"), project_format(conf)))


@contextmanager
def _layered(conf: Path) -> Iterator[Path]:
    """A temporary folder with every file that is in force.

    Hydra's search path would add the package's new files, but would let a project's untouched copy
    of a file hide a newer one.
    """
    version = project_format(conf)
    roots = (packaged_conf(), conf)
    relatives = {path.relative_to(root) for root in roots for path in yaml_files(root)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The content alone is copied, since a project's files may be read-only.
        for relative in relatives:
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file_in_force(conf, relative, version), folder / relative)
        yield folder


def yaml_files(conf: Path) -> Iterator[Path]:
    """The YAML files in a folder and below it, in linked folders too."""
    for path in sorted(conf.iterdir()):
        if path.is_dir():
            yield from yaml_files(path)
        elif path.suffix == ".yaml" and path.is_file():
            yield path


def _default_picks(folder: Path) -> Settings:
    entries = read_params(folder / PRIMARY).get("defaults", [])
    return {k: v for entry in entries if isinstance(entry, dict) for k, v in entry.items()}


def _overrides(folder: Path, picks: Mapping[str, Any]) -> list[str]:
    """The picks in Hydra's syntax. A newer group than the project's config.yaml knows is added."""
    known = _default_picks(folder)
    added = {
        group: name
        for group, name in _default_picks(packaged_conf()).items()
        if group not in known and is_added_after(paths.CONF / group, 1)
    }
    return [
        f"{'+' if group in added else ''}{group}='{name}'"
        for group, name in {**added, **picks}.items()
    ]


def composed_by_hydra(conf: Path, picks: Mapping[str, Any]) -> Settings:
    """What config.yaml and the picked files hold together, with interpolations left as they are."""
    for group, name in picks.items():
        require_option(conf, group, name, f"a file in conf/{group}/")
    with _layered(conf) as folder:
        try:
            with hydra.initialize_config_dir(str(folder), version_base="1.3"):
                composed = hydra.compose("config", _overrides(folder, picks))
        except (HydraException, yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
            reason = str(error).replace(str(folder), str(conf))
            raise NarrowgaugeError(f"{conf} cannot be composed: {reason}") from error
    settings = as_mapping(OmegaConf.to_container(composed), str(conf))
    del settings["format_version"]
    return settings
