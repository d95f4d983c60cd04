"""What an upgrade changes. Nothing is written until all of it is known."""

import re
from pathlib import Path

from narrowgauge.commands.current import require_project
from narrowgauge.commands.file_changes import FileChanges
from narrowgauge.commands.init import plan_own_folders
from narrowgauge.commands.upgrade.cache_links import end_links, plan_cache_type
from narrowgauge.commands.upgrade.pipeline import plan_pipeline
from narrowgauge.commands.upgrade.released import Released
from narrowgauge.commands.workflow import Workflow, renewed_requirements, requirements_text
from narrowgauge.common.files import read_text
from narrowgauge.configuration import paths
from narrowgauge.configuration.conf_folder import yaml_files
from narrowgauge.configuration.credentials import CREDENTIALS, split_credentials
from narrowgauge.configuration.params import document_text, load_document, read_params
from narrowgauge.configuration.template import (
    PRIMARY,
    PRIMARY_TEXT,
    PROJECT_FORMAT,
    generated_files,
    project_format,
    template_folder,
)

_FORMAT_VERSION = re.compile(r"(\bformat_version\W+)\d+")


def _text(path: Path) -> str | None:
    """A file's text, to be compared with ours. A user's own may have any encoding."""
    return path.read_text("utf-8-sig", "replace") if path.is_file() else None


def _plan_generated(path: Path, released: Released, changes: FileChanges) -> None:
    name, own, new = path.as_posix(), _text(path), _text(template_folder() / path)
    if released.keeps(name, own, new):
        return
    if released.loses(name, own, new):
        changes.save_beside(path, "your edits")
    if new is None:
        changes.delete(path)
    else:
        changes.write(path, new)


def _plan_workflow(released: Released, changes: FileChanges) -> None:
    workflow = Workflow.of(Path())
    if (written := _text(workflow.path)) is None:
        return  # the user deleted it
    name, new = paths.WORKFLOW.as_posix(), read_text(template_folder() / paths.WORKFLOW)
    own, new = workflow.bare_text(written), workflow.bare_text(new)
    if released.loses(name, own, new):
        changes.save_beside(workflow.path, "your edits")
    if not released.keeps(name, own, new):
        changes.write(workflow.path, workflow.text(new, like=written))


def _without_retired_settings(path: Path, changes: FileChanges) -> str:
    """The text of a file of settings without those that this release no longer has."""
    text = read_text(path)
    if not re.search(r"export_defaults|clip", text):
        return text
    read_params(path)  # which names the line of a mistake
    document = load_document(text)
    sections = {"model": document} if path.parent.name == "model" else document
    model, detection = sections.get("model"), sections.get("detection")
    if isinstance(detection, dict) and detection.get("clip", True) is None:
        detection["clip"] = True  # null stood for the default
    if isinstance(model, dict) and "export_defaults" in model:
        if model.pop("export_defaults") is not True:
            changes.save_beside(path, "turning model.export_defaults off")
            changes.notes.append(
                "An export by Ultralytics now always gets its own defaults. To have others, set "
                "model.keep_batch and the keys of `detection`."
            )
        if not model:
            del sections["model"]
    return text if document == load_document(text) else document_text(document, like=text)


def _plan_choices(released: Released, changes: FileChanges) -> None:
    """Remove the copies of the package's conf/ that the user did not edit."""
    for path in (each for each in yaml_files(paths.CONF) if each != PRIMARY):
        name, ours = path.as_posix(), template_folder() / path
        # What lies behind a link may serve other projects too.
        if released.gave(name, _text(path)) and path.resolve() == Path.cwd() / path:
            changes.delete(path)
            continue
        if ours.is_file():
            changes.notes.append(f"{path} is yours, and stays in force in place of {ours}.")
        if path.parent.name == "model":
            changes.write(path, _without_retired_settings(path, changes))


def _plan_pins(changes: FileChanges) -> None:
    path = paths.REQUIREMENTS
    if path.exists():
        renewed, notes = renewed_requirements(read_text(path))
        changes.write(path, renewed)
        changes.notes += notes
    elif str(path) in (_text(Workflow.of(Path()).path) or ""):
        changes.write(path, requirements_text())


def _note_credentials(changes: FileChanges) -> None:
    for address in split_credentials(read_params(paths.PARAMS))[1]:
        changes.notes.append(
            f"{paths.PARAMS} holds the credential of {address}, and is kept in git. Revoke it, and "
            f"keep the new one in {CREDENTIALS}."
        )


def planned_upgrade() -> FileChanges:
    """What the project in the current folder needs."""
    require_project()
    version = project_format()
    changes = FileChanges()
    plan_cache_type(changes)
    _plan_pins(changes)
    if version == PROJECT_FORMAT:
        return changes
    released = Released.of(version)
    plan_pipeline(released, changes)
    for path in sorted({*generated_files(template_folder()), *generated_files(Path())}):
        _plan_generated(path, released, changes)
    _plan_workflow(released, changes)
    _plan_choices(released, changes)
    plan_own_folders(Path(), changes)
    _note_credentials(changes)
    changes.write(paths.PARAMS, _without_retired_settings(paths.PARAMS, changes))
    primary = _FORMAT_VERSION.sub(
        rf"\g<1>{PROJECT_FORMAT}", _without_retired_settings(PRIMARY, changes)
    )
    # The version is written last, so that after a kill the next run finishes the rest.
    is_untouched = released.gave(PRIMARY.as_posix(), _text(PRIMARY))
    changes.write(PRIMARY, PRIMARY_TEXT if is_untouched else primary)
    return changes


def upgrade_project(*, dry_run: bool) -> None:
    changes = planned_upgrade()
    lines = changes.shown()
    with (FileChanges() if dry_run else changes).made():
        links = end_links(dry_run=dry_run)
    if changes.contents and not dry_run:
        last = (
            "Upgraded. Run `dvc repro`, and commit these files with the new metrics/. Then run "
            "`narrowgauge upgrade` in every other clone, to end its links into DVC's cache."
        )
    elif dry_run and (changes.contents or links):
        last = "Nothing was changed. Without --dry-run, these changes are made."
    else:
        last = "The project is up to date."
    print(*lines, *links, last, sep="\n")
