"""The stage that downloads the model."""

from dataclasses import dataclass

from narrowgauge.common.files import replacing_folder
from narrowgauge.configuration import paths
from narrowgauge.models.source import ModelSource
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.settings.settings_file import Target


@dataclass(frozen=True)
class FetchModelSettings:
    model: Target[ModelSource]


def run(settings: FetchModelSettings) -> None:
    with replacing_folder(paths.MODEL) as folder:
        settings.model.make().fetch(folder)
        write_receipt(folder)  # since DVC keeps no empty folder
