"""A project's layout: its version, and the files that the package writes into it.

A release that changes any of those files raises `PROJECT_FORMAT`.
"""

from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.stored_format import checked_version
from narrowgauge.configuration import paths
from narrowgauge.configuration.params import read_params

PROJECT_FORMAT = 3
PRIMARY = paths.CONF / "config.yaml"
PRIMARY_TEXT = f"""\
# The folders here are for files of your own, which params.yaml picks by name under `use`.
# Any other name is a file of the package's. A file of yours can start from one of those:
#   defaults: [imagenet, _self_]

# The version of this project's layout, which `narrowgauge upgrade` raises.
format_version: {PROJECT_FORMAT}
"""


def template_folder() -> Path:
    """The wheel's copy of the repository's project files, or in a checkout the files themselves."""
    package = Path(__file__).parents[1]
    return package / "template" if (package / "template").is_dir() else package.parents[1]


def generated_files(root: Path) -> list[Path]:
    """The scripts and plot templates in `root` that dvc.yaml names, by their paths in it."""
    found = [*root.glob(f"{paths.STAGES}/*.py"), *root.glob(f"{paths.CONF}/plots/*.json")]
    return sorted(path.relative_to(root) for path in found)


def project_format(conf: Path = paths.CONF) -> int:
    """The version of a project's layout. One that is newer than this release is refused."""
    found = read_params(conf / PRIMARY.name).get("format_version")
    return checked_version(conf / PRIMARY.name, found, PROJECT_FORMAT)


def require_upgraded(conf: Path = paths.CONF) -> None:
    if project_format(conf) < PROJECT_FORMAT:
        raise NarrowgaugeError("This project is from an older release. Run `narrowgauge upgrade`.")
