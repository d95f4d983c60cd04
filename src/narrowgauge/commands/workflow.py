"""A new project's GitHub Actions workflow, and what that installs."""

import json
import re
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from narrowgauge.commands import git
from narrowgauge.pipeline.fingerprints import LIBRARIES
from narrowgauge.configuration.provenance import without_secrets

WORKFLOW = Path(".github/workflows/narrowgauge.yml")
REQUIREMENTS = Path("ci-requirements.txt")
_EXTRAS = {"rtx": "tensorrt-rtx", "tensorrt": "tensorrt", "timm": "timm"}


def workflow_text(ours: str) -> str:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return re.sub(r'(?<=python-version: ")[\d.]+', version, ours)


def _published_checkout(url: str) -> str | None:
    """A checkout on this machine, as the commit of the repository that it was cloned from."""
    folder = Path(url2pathname(urlsplit(url).path))
    if not (folder / ".git").exists():
        return None
    origin = git.ask("remote", "get-url", "origin", folder=folder) or ""
    origin = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", origin)
    if not origin.startswith(("http://", "https://", "ssh://")):
        return None
    return f"git+{without_secrets(origin)}@{git.git('rev-parse', 'HEAD', folder=folder)}"


def requirement(direct_url: str | None, version: str) -> str:
    """What follows the package's name, from the record that pip keeps of an install (PEP 610)."""
    if direct_url is None:
        return f"=={version}"
    source = json.loads(direct_url)
    url = without_secrets(source["url"])
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif "dir_info" in source:
        url = _published_checkout(url) or url
    if folder := source.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f" @ {url}"


def requirements_text() -> str:
    installed = {
        str(each.name).lower().replace("_", "-"): each.version.partition("+")[0]
        for each in reversed(list(metadata.distributions()))
    }
    ours = metadata.distribution("narrowgauge")
    extras = ",".join(extra for extra, package in _EXTRAS.items() if package in installed)
    source = requirement(ours.read_text("direct_url.json"), ours.version)
    # dvc-s3 and its like reach the user's remote.
    pinned = {*_EXTRAS.values(), *(name for names in LIBRARIES.values() for name in names)}
    pinned |= {name for name in installed if name.partition("-")[0] == "dvc"}
    lines = [
        f"# What {WORKFLOW.as_posix()} installs. A comparison needs the baseline's versions.",
        f"narrowgauge{extras and f'[{extras}]'}{source}",
        *(f"{name}=={installed[name]}" for name in sorted(pinned & installed.keys())),
    ]
    return "\n".join(lines) + "\n"
