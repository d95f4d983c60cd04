"""`narrowgauge attach`: a device's measurements, kept among a project's inputs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from narrowgauge.commands.current import bring_up_to_date, configuration
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest, existing, replacing_folder
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration
from narrowgauge.devices.carried import CarriedFile
from narrowgauge.devices.predicting import Predictor
from narrowgauge.devices.records import RECORD_NAME, DeviceRecord, attached_records
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import evaluation_manifest
from narrowgauge.pipeline.measured_project import decoding_settings, project_identity
from narrowgauge.runner.files import json_hash


def _folder_for(record: DeviceRecord) -> Path:
    """A later measurement of the same device and runtime takes the earlier one's place."""
    own_engines = [each.precision for each in record.measurements if each.build_settings is None]
    words = [record.device, record.measurements[0].machine.library, *own_engines]
    readable = "-".join(re.findall("[a-z0-9]+", " ".join(words).lower()))[:60].strip("-")
    folder = paths.MEASUREMENTS / f"{readable}-{json_hash(words)[:6]}"
    found = {path.name for path in folder.glob("*")}
    if others := sorted(name for name in found - {RECORD_NAME} if not name.endswith(".npz")):
        raise NarrowgaugeError(f"{folder / others[0]} is not ours. Move it, and attach again.")
    return folder


def _decoded(current: Configuration, carried: CarriedFile) -> Iterator[Predictions]:
    """Each measurement's predictions, from the outputs that the device kept."""
    record = carried.record
    model = load_graph(paths.graph(REFERENCE))
    manifest = evaluation_manifest(paths.BATCHES / "evaluation")
    predictor = Predictor.of_kept_outputs(model, manifest, decoding_settings(current).decoding())
    for each in record.measurements:
        if each.accuracy is None:
            continue
        if json_hash(predictor.reading.to_json()) != json_hash(record.readings[each.precision]):
            raise NarrowgaugeError(
                f"{record.path} is refused: it has the outputs that another task, or another "
                "release, reads. Export and measure again."
            )
        title = f"decoding {each.precision}"
        yield predictor.decoded(carried.batches(each.accuracy), each.machine.runtime, title)


def attach(file: Path) -> str:
    current = configuration()
    existing(file, "FILE")
    is_own_record = file.name == RECORD_NAME  # as the pipeline and `score` write it
    carried = None if is_own_record else CarriedFile.checked(file)
    record = carried.record if carried else DeviceRecord.load(file)
    if not record.measurements:
        raise NarrowgaugeError(f"{file} is empty, since no device ran the models. Set device=ssh.")
    if not carried:
        record = replace(record, name=record.name or current.sections["device"].target.name)
    bring_up_to_date("quantize", "decode@evaluation")
    identity = project_identity(current)
    if refusal := identity.refusal(record):
        raise NarrowgaugeError(f"{refusal} Export and measure again.")
    target = _folder_for(record)
    order = 1 + max((each.order for each in attached_records(paths.MEASUREMENTS)), default=0)
    evaluated = (each for each in record.measurements if each.accuracy)
    predictions = _decoded(current, carried) if carried else map(record.predictions, evaluated)
    measurements = []
    with replacing_folder(target) as folder:
        for each in record.measurements:
            if each.accuracy and (found := next(predictions)):
                # The name of an engine of the user's own may be any text.
                name = f"{each.precision if each.build_settings else 'engine'}.npz"
                found.save(folder / name)
                accuracy = replace(each.accuracy, file=name, sha256=digest(folder / name))
                each = replace(each, accuracy=accuracy)
            measurements.append(each)
        replace(record, measurements=measurements, order=order).save(folder / RECORD_NAME)
    names = ", ".join(each.precision for each in measurements)
    what = "times and accuracy" if any(each.accuracy for each in measurements) else "times"
    return (
        f"Attached the {what} of {names} on {record.device}, as {target}.\n"
        "Run `dvc repro` to bring them into the metrics, and commit that folder."
    )
