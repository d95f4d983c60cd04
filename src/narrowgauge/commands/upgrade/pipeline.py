"""The package's dvc.yaml, with a project's own stages, plots and other keys."""

import re
from typing import Any

from ruamel.yaml.error import YAMLError

from narrowgauge.commands.file_changes import FileChanges
from narrowgauge.commands.upgrade.released import Released
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.configuration import paths
from narrowgauge.configuration.params import document_text, load_document
from narrowgauge.configuration.template import template_folder

_COMMENT = re.compile(r"(?<!\S)#.*\S")


def parts_of(document: Any) -> dict[str, Any]:
    """Each stage, each plot and each other key of a dvc.yaml, by a name such as `stages.build`."""
    parts = {key: value for key, value in document.items() if key not in ("stages", "plots")}
    parts |= {f"stages.{name}": stage for name, stage in (document.get("stages") or {}).items()}
    for plot in document.get("plots") or []:
        parts[f"plots.{next(iter(plot)) if isinstance(plot, dict) else plot}"] = plot
    return parts


def _put(document: Any, name: str, part: Any, replaced: Any) -> None:
    kind, _, key = name.partition(".")
    if kind == "stages":
        document[kind][key] = part
    elif kind != "plots":
        document[name] = part
    elif replaced is None:
        document[kind].append(part)
    else:
        document[kind][document[kind].index(replaced)] = part


def plan_pipeline(released: Released, changes: FileChanges) -> None:
    path = paths.PIPELINE
    text = read_text(template_folder() / path)
    own_text = read_text(path) if path.exists() else text
    if own_text == text or released.gave(path.name, own_text):
        changes.write(path, text)
        return
    try:
        own = parts_of(load_document(own_text))
    except (YAMLError, AttributeError, TypeError) as error:
        raise NarrowgaugeError(
            f"{path} is not a valid pipeline: {error}\nMend it, and upgrade again. Nothing was "
            "changed."
        ) from error
    document = load_document(text)
    new = parts_of(document)
    lost = [name for name in own if released.loses(name, own[name], new.get(name))]
    lost += [name for name in new if name in released.hashes and name not in own]
    for name, part in own.items():
        if part != new.get(name) and released.keeps(name, part, new.get(name)):
            _put(document, name, part, new.get(name))
    text = document_text(document, like=own_text)
    if set(_COMMENT.findall(own_text)) - set(_COMMENT.findall(text)):
        lost.append("its comments")
    if lost:
        changes.save_beside(path, f"your changes to {', '.join(lost)}")
    changes.write(path, text)
