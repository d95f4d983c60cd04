"""The stage that downloads or unpacks the dataset."""

from dataclasses import dataclass

from narrowgauge.common.files import replacing_folder
from narrowgauge.common.setting_types import SPLITS
from narrowgauge.configuration import paths
from narrowgauge.data.dataset import Dataset
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.settings.settings_file import Target


@dataclass(frozen=True)
class FetchDatasetSettings:
    dataset: Target[Dataset]


def run(settings: FetchDatasetSettings) -> None:
    with replacing_folder(paths.DATASET) as folder:
        # Local files stay where they are, and DVC keeps no empty folder.
        for split in SPLITS:
            write_receipt(folder / split)
        settings.dataset.make().fetch(folder)
