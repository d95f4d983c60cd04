"""A new project's GitHub Actions workflow, and what that installs."""

import json
import os
import re
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from narrowgauge.commands import git
from narrowgauge.common.secrets import without_secrets
from narrowgauge.configuration import paths
from narrowgauge.pipeline.freshness.code_fingerprint import LIBRARIES

_EXTRAS = {"hub": "huggingface-hub", "rtx": "tensorrt-rtx", "tensorrt": "tensorrt", "timm": "timm"}
_PYTHON = re.compile(r'(?<=python-version: ")[\d.]+')
_OUR_LINE = re.compile(r"^(narrowgauge(?:\[[^]]*\])?)\s*(==\s*[^\s;]+|@\s*\S+)", re.MULTILINE)
_PIN = re.compile(r"^([\w.-]+)((?:\[[^]]*\])?\s*==\s*)([^\s;]+)", re.MULTILINE)


@dataclass(frozen=True)
class Workflow:
    """A project's workflow. GitHub reads only those at the root of the repository."""

    path: Path
    prefix: str = ""  # the project's folder as seen from that root, unless they are one

    @classmethod
    def of(cls, project: Path) -> "Workflow":
        root = git.root_above(project)
        if root is None or (project / paths.WORKFLOW).exists():
            return cls(project / paths.WORKFLOW)
        prefix = project.resolve().relative_to(root).as_posix()
        # Two folders must not come to one name, so a dash in one is doubled.
        name = quote(prefix.replace("-", "--").replace("/", "-"))
        path = root / paths.WORKFLOW.with_stem(f"{paths.WORKFLOW.stem}-{name}")
        return cls(Path(os.path.relpath(path)), prefix)

    def _edits(self) -> dict[str, str]:
        """What a project in a subfolder has in place of the template's text."""
        if not self.prefix:
            return {}
        name = json.dumps(f"narrowgauge {self.prefix}", ensure_ascii=False)
        folder = json.dumps(self.prefix, ensure_ascii=False)
        verdict = f"{self.prefix}/verdict.md".replace("'", "''")
        return {
            "name: narrowgauge\n": f"name: {name}\n",
            "shell: bash\n": f"shell: bash\n        working-directory: {folder}\n",
            # Only `run` steps start from the working directory.
            "hashFiles('verdict.md')": f"hashFiles('{verdict}')",
            " report/index.html\n": f" {self.prefix}/report/index.html\n",
            " metrics/\n": f" {self.prefix}/metrics/\n",
        }

    def text(self, ours: str, like: str = "") -> str:
        """The template's text for this folder, with the Python of `like` or else with this one."""
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        text = _PYTHON.sub([*_PYTHON.findall(like), running][0], ours)
        for old, new in self._edits().items():
            text = text.replace(old, new)
        return text

    def bare_text(self, written: str) -> str:
        """The reverse of `text`: what is the same for every folder and every Python."""
        for old, new in self._edits().items():
            written = written.replace(new, old)
        return _PYTHON.sub("3", written)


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


def _plain_name(name: str) -> str:
    return name.lower().replace("_", "-")


def _installed_pins() -> dict[str, str]:
    """The installed version of each package that CI should have the same of."""
    # Reversed, so that of two copies the first on the path wins.
    installed = {
        _plain_name(str(each.name)): each.version.partition("+")[0]
        for each in reversed(list(metadata.distributions()))
    }
    pinned = {*_EXTRAS.values(), *LIBRARIES}
    # dvc-s3 and its like reach the user's remote.
    pinned |= {name for name in installed if name.partition("-")[0] == "dvc"}
    return {name: installed[name] for name in sorted(pinned & installed.keys())}


def _our_source() -> str:
    ours = metadata.distribution("narrowgauge")
    return requirement(ours.read_text("direct_url.json"), ours.version)


def requirements_text() -> str:
    pins = _installed_pins()
    extras = ",".join(extra for extra, package in _EXTRAS.items() if package in pins)
    name = f"narrowgauge[{extras}]" if extras else "narrowgauge"
    lines = [
        "# What the workflow installs. A comparison needs the baseline's versions.",
        f"{name}{_our_source()}",
        *(f"{package}=={version}" for package, version in pins.items()),
    ]
    return "\n".join(lines) + "\n"


def renewed_requirements(text: str) -> tuple[str, list[str]]:
    """A project's requirements with our pins at the installed versions, and notes for the user."""
    pins = _installed_pins()
    text = _PIN.sub(lambda pin: pin[1] + pin[2] + pins.get(_plain_name(pin[1]), pin[3]), text)
    source = _our_source()
    line = _OUR_LINE.search(text)
    if line and "file://" in source and "file://" not in line[2]:
        return text, [
            f"{paths.REQUIREMENTS} keeps `{line[0]}`, since CI cannot reach the narrowgauge on "
            "this machine. Make it name this release."
        ]
    return _OUR_LINE.sub(lambda ours: ours[1] + source, text), []
