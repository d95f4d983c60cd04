"""The stage that downloads or unpacks the dataset."""

from dataclasses import dataclass

from narrowgauge.common.files import replacing_folder
from narrowgauge.common.setting_types import SPLITS
from narrowgauge.configuration import paths
from narrowgauge.data.dataset import Dataset
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.settings_file import Target


@dataclass(frozen=True)
class FetchDatasetSettings:
    dataset: Target[Dataset]
    local_files: dict[str, str]  # their fingerprint, by split


def run(settings: FetchDatasetSettings) -> None:
    with replacing_folder(paths.DATASET) as folder:
        # Local files stay where they are; their fingerprint stands in for them.
        for split in SPLITS:
            write_receipt(folder / split, local_files=settings.local_files[split])
        settings.dataset.make().fetch(folder)
