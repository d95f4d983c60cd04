"""The file that `check.py --save` writes: a zip archive of the measurements and the outputs."""

from __future__ import annotations

import gzip
import json
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Sequence

from ..errors import NarrowgaugeError
from ..files import digest, json_hash, replacing
from ..frames import packed
from ..machine import Machine, ModelFile, kept_outputs
from ..measurement import Accuracy, Measurement, sealed
from ..readings.reading import reading_from_json
from .plan import CheckPlan, PlannedModel

RECORD = "measurements.json"
_COMMENT = b"narrowgauge measurements"


def _work_folder(plan: CheckPlan) -> Path:
    """Finished outputs wait here, so that a run that was cut short goes on from them."""
    return plan.folder / "checks/unsaved"


def require_replaceable(target: Path) -> None:
    """Before the long part, so that it is not in vain."""
    if not target.parent.is_dir():
        raise NarrowgaugeError(f"--save: the folder {target.parent} does not exist.")
    if not target.exists():
        return
    if zipfile.is_zipfile(target):
        with zipfile.ZipFile(target) as earlier:
            if earlier.comment == _COMMENT:
                return
    raise NarrowgaugeError(f"--save: {target} exists, and is not one of ours. Choose a new name.")


def evaluate(plan: CheckPlan, model: PlannedModel, machine: Machine, file: ModelFile) -> Accuracy:
    name = json_hash([plan.checksum, model.name, digest(file.path), machine.runtime]) + ".gz"
    path = _work_folder(plan) / name
    if not path.exists():
        reading = reading_from_json(model.reading)
        done = 0
        with replacing(path) as partial, gzip.open(partial, "wb", compresslevel=1) as stream:
            for count, kept in kept_outputs(machine, file, plan.feeds(plan.evaluation), reading):
                stream.write(packed({"count": count}, kept))
                done += count
                if sys.stdout.isatty():
                    print(f"{model.name}: {done:,} of {plan.evaluation_count:,}", end="\r")
    print(f"{model.name}: evaluated on {plan.evaluation_count:,} samples".ljust(40), flush=True)
    return Accuracy(plan.project["samples"], plan.project["decoding"], name, digest(path))


def save(
    plan: CheckPlan, target: Path, measurements: Sequence[Measurement], name: str | None
) -> None:
    with replacing(target) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.comment = _COMMENT
        readings = {model.measures: model.reading for model in plan.models if model.measures}
        record = json.dumps(sealed(measurements, name=name, readings=readings))
        archive.writestr(zipfile.ZipInfo(RECORD), record, zipfile.ZIP_DEFLATED)
        for accuracy in (each.accuracy for each in measurements if each.accuracy):
            # Not by `write`, which refuses the date of a device whose clock was never set.
            member = archive.open(zipfile.ZipInfo(accuracy.file), "w", force_zip64=True)
            with member, (_work_folder(plan) / accuracy.file).open("rb") as outputs:
                shutil.copyfileobj(outputs, member)
    shutil.rmtree(_work_folder(plan), ignore_errors=True)
