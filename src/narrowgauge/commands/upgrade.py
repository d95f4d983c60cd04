"""`narrowgauge upgrade`: the project's files brought up to this release, with its edits kept."""

import difflib
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml.error import YAMLError

from narrowgauge.commands.current import require_project
from narrowgauge.commands.workflow import Workflow, renewed_requirements, requirements_text
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text, replacing
from narrowgauge.configuration import paths
from narrowgauge.configuration.conf_folder import PRIMARY, project_format
from narrowgauge.configuration.template import released_text, template_files, template_folder
from narrowgauge.configuration.yaml_editing import Merge, document_text, load_document


@dataclass(frozen=True)
class FileChange:
    path: Path
    before: str | None  # None for a new file
    after: str

    def shown(self) -> str:
        if self.before is None:
            return f"new file: {self.path}\n"
        name = str(self.path)
        before, after = self.before.splitlines(), self.after.splitlines()
        lines = difflib.unified_diff(before, after, name, name, lineterm="")
        return "".join(f"{line}\n" for line in lines)


@dataclass
class Upgrade:
    """All that an upgrade will do. Nothing is written until `apply`."""

    changes: list[FileChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, path: Path, before: str | None, after: str) -> None:
        if before != after:
            self.changes.append(FileChange(path, before, after))

    def shown(self) -> str:
        notes = "".join(f"note: {note}\n" for note in self.notes)
        return "".join(change.shown() for change in self.changes) + notes

    def apply(self) -> None:
        """Write every change, or on any failure put all the files back as they were."""
        # The format version goes last. After a kill, the next run then finishes the rest.
        in_order = sorted(self.changes, key=lambda change: change.path == paths.CONF / PRIMARY)
        originals: dict[Path, bytes | None] = {}
        folders = {folder for change in in_order for folder in change.path.parents}
        new_folders = sorted((each for each in folders if not each.exists()), reverse=True)
        try:
            for change in in_order:
                original = None if change.before is None else change.path.read_bytes()
                originals[change.path] = original
                newline = "\r\n" if original and b"\r\n" in original else "\n"
                _write(change.path, change.after.replace("\n", newline).encode())
        except BaseException:
            for path, original in originals.items():
                with suppress(OSError):  # the file that could not be written is unchanged
                    _restore(path, original)
            for folder in new_folders:
                with suppress(OSError):
                    folder.rmdir()
            raise


def _write(path: Path, content: bytes) -> None:
    """Replace a file's content. A link stays a link, and the file keeps its permissions."""
    target = path.resolve()
    with replacing(target) as partial:
        partial.write_bytes(content)
        if target.exists():
            shutil.copymode(target, partial)


def _restore(path: Path, original: bytes | None) -> None:
    if original is None:
        path.unlink(missing_ok=True)
    else:
        _write(path, original)


def _merged_yaml(path: Path, old: str, new: str, own: str, notes: list[str]) -> str:
    try:
        document = load_document(own)
    except YAMLError as error:
        raise NarrowgaugeError(
            f"{path} is not valid YAML: {error}\nMend it, and upgrade again. Nothing was changed."
        ) from error
    merge = Merge()
    document = merge.merged(load_document(old), load_document(new), document)
    notes += [
        f"{path}: you and this release both changed {place or 'the whole file'}, and yours is "
        f"kept. Compare it with ours, in {template_folder()}."
        for place in merge.conflicts
    ]
    return own if document == load_document(own) else document_text(document, like=own)


def _plan_file(path: Path, version: int, upgrade: Upgrade) -> None:
    old = released_text(path, version)
    template = template_folder() / path
    new = read_text(template)
    if path == paths.WORKFLOW:
        workflow = Workflow.of(Path())
        path, old, new = workflow.path, old and workflow.text(old), workflow.text(new)
    if not path.exists():
        # What the user deleted stays deleted, unless the pipeline cannot run without it.
        if old is None or path == paths.PIPELINE or path.is_relative_to(paths.STAGES):
            upgrade.add(path, None, new)
        return
    if old == new:
        return
    own = read_text(path)
    if own in (old, new):
        upgrade.add(path, own, new)
    elif old is not None and path.suffix in (".yaml", ".yml"):
        upgrade.add(path, own, _merged_yaml(path, old, new, own, upgrade.notes))
    else:
        upgrade.notes.append(f"{path} is yours, and is kept. Ours is {template}.")


def _plan_pins(upgrade: Upgrade) -> None:
    path = paths.REQUIREMENTS
    if path.exists():
        own = read_text(path)
        renewed, notes = renewed_requirements(own)
        upgrade.add(path, own, renewed)
        upgrade.notes += notes
    elif paths.WORKFLOW.exists() and str(path) in read_text(paths.WORKFLOW):
        upgrade.add(path, None, requirements_text())


def planned_upgrade() -> Upgrade:
    """What the project in the current folder needs."""
    require_project()
    version = project_format(paths.CONF)
    upgrade = Upgrade()
    for path in template_files():
        _plan_file(path, version, upgrade)
    _plan_pins(upgrade)
    return upgrade


def upgrade_project(*, dry_run: bool) -> None:
    upgrade = planned_upgrade()
    print(upgrade.shown(), end="")
    if not upgrade.changes:
        print("The project is up to date.")
    elif dry_run:
        print("Nothing was changed. Without --dry-run, these changes are made.")
    else:
        upgrade.apply()
        print("Upgraded. Run `dvc repro`, and commit these files with the new metrics/.")
