"""The project in the current folder, as a measurement is bound to it."""

import inspect
from dataclasses import asdict
from pathlib import Path
from typing import Any

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.common.files import digest
from narrowgauge.common.precisions import PRECISIONS
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration
from narrowgauge.devices.device import SshDevice
from narrowgauge.devices.identity import ProjectIdentity
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.freshness.stamps import hashes_of
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.pipeline.settings.settings_file import Target
from narrowgauge.runner.files import json_hash


def samples_hash() -> str:
    (found,) = hashes_of([paths.BATCHES / "evaluation"], Memo(paths.ARTIFACT_HASHES)).values()
    return str(found)


def decoding_hash(settings: DecodingSettings) -> str:
    """Of all that decides how outputs become predictions. Our own releases decode alike."""
    source = None
    if not settings.task.is_built_in:
        source = digest(Path(inspect.getfile(type(settings.task.make()))))
    labelling = settings.labelling and asdict(settings.labelling)
    files = list(map(digest, settings.task.make().local_files()))
    return json_hash([settings.task.settings, settings.output, labelling, source, files])


def identity_of(
    build_settings: dict[str, Any], decoding: DecodingSettings, device_name: str | None = None
) -> ProjectIdentity:
    graphs = {name: digest(paths.graph(name)) for name in PRECISIONS if paths.graph(name).exists()}
    return ProjectIdentity(
        graphs, build_settings, samples_hash(), decoding_hash(decoding), device_name
    )


def decoding_settings(current: Configuration) -> DecodingSettings:
    return DecodingSettings(
        task=Target("task", current.task_settings()),
        output=current.sections["model"].shared.output,
        labelling=current.labelling(),
    )


def project_identity(current: Configuration) -> ProjectIdentity:
    """Its graphs and its evaluation set must be up to date."""
    device = current.sections["device"].target
    return identity_of(
        BuildSettings.of(current.sections["backend"].target).deciding(),
        decoding_settings(current),
        None if isinstance(device, SshDevice) else device.name,
    )
