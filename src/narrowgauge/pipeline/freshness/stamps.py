"""A stage's stamp: the hashes of what it really read and wrote, and the warnings that it gave.

DVC can be told to take an output on trust, by `dvc freeze` or `dvc commit`. Stamps show whether
each output is still the one that the present inputs made.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import yaml

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.common.stored_format import StoredFormat
from narrowgauge.configuration import paths
from narrowgauge.data.files.folders import walk
from narrowgauge.pipeline.freshness.fingerprints import content_hash
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.table import Stage

_FORMAT = StoredFormat()
# By path. What is missing has none.
Hashes = dict[str, str | None]


def hashes_of(artifacts: Iterable[Path], memo: Memo) -> Hashes:
    """The SHA-256 of each file, and for each folder a hash of its files'."""

    def of_folder(folder: Path) -> str:
        files = filter(Path.is_file, walk(folder))
        return content_hash([(p.relative_to(folder).as_posix(), memo.digest(p)) for p in files])

    listed = list(artifacts)
    if paths.GRAPHS in listed:  # each graph comes first, so that a message can name it
        listed = [*walk(paths.GRAPHS), *listed]
    return {p.as_posix(): of_folder(p) if p.is_dir() else memo.digest(p) for p in listed}


def differing(recorded: Mapping[str, str | None], memo: Memo) -> list[str]:
    """The paths that no longer have these hashes."""
    present = hashes_of(map(Path, recorded), memo)
    return [path for path in recorded if recorded[path] != present[path]]


@dataclass(frozen=True)
class Stamp:
    read: Hashes
    wrote: Hashes
    warnings: list[str]

    def save(self, path: Path) -> None:
        _FORMAT.write_json(path, asdict(self))


def _load(path: Path) -> Stamp | None:
    try:
        return Stamp(**_FORMAT.read_json(path))
    except (OSError, TypeError, NarrowgaugeError):
        return None


@dataclass
class Lineage:
    """What some stages' outputs really came from."""

    hashes: Hashes = field(default_factory=dict)  # of all their inputs and outputs
    warnings: list[str] = field(default_factory=list)
    breaks: list[str] = field(default_factory=list)  # why they are not the present inputs' results

    def require_whole(self) -> None:
        if self.breaks:
            raise NarrowgaugeError("\n".join(self.breaks))


def _break(stamp: Stamp | None, memo: Memo) -> str | None:
    if stamp is None:
        return "nothing shows what its outputs were made from"
    if edited := differing(stamp.wrote, memo):
        return f"{edited[0]} is not what it wrote"
    if changed := differing(stamp.read, memo):
        return f"its outputs were made from another {changed[0]} than the present one"
    return None


def trace(steps: Iterable[tuple[Stage, str | None]]) -> Lineage:
    """Check the stamps of these stages against the project as it is now."""
    declared = yaml.load(read_text(paths.PIPELINE), yaml.BaseLoader)["stages"]
    memo = Memo(paths.ARTIFACT_HASHES)
    lineage = Lineage()
    for stage, item in (step for step in steps if step[0].has_stamp):
        lineage.hashes |= hashes_of([*stage.inputs(item), *stage.outputs(item)], memo)
        entry = declared.get(stage.name, {})
        is_frozen = entry.get("do", entry).get("frozen", "").lower() == "true"
        stamp = _load(stage.stamp_path(item))
        reason = _break(stamp, memo)
        name = stage.address(item)
        if stamp and not reason:
            lineage.warnings += stamp.warnings
        elif is_frozen:
            lineage.breaks.append(
                f"The stage {name} is frozen, and {reason}. Run `dvc unfreeze {stage.name}`, and "
                "then `dvc repro`."
            )
        elif not lineage.breaks:  # later breaks mostly follow from the first
            lineage.breaks.append(
                f"The stage {name} is stale: {reason}. Run `dvc repro`, and if this stays, "
                f"`dvc repro --force {name}`."
            )
    memo.store(paths.ARTIFACT_HASHES)
    return lineage
