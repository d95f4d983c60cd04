from narrowgauge.common.files import replacing_folder
from narrowgauge.configuration import paths
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.configuration.schema import Settings, instantiate
from narrowgauge.common.setting_types import SPLITS


def run(resolved: Settings) -> None:
    with replacing_folder(paths.DATASET) as folder:
        # Local files stay where they are; their fingerprint stands in for them.
        for split in SPLITS:
            write_receipt(folder / split, local_files=resolved["data"][split])
        instantiate("dataset", resolved["dataset"]).fetch(folder)
