from narrowgauge.common.files import replacing_folder
from narrowgauge.configuration import paths
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.configuration.schema import Settings, instantiate


def run(resolved: Settings) -> None:
    with replacing_folder(paths.MODEL) as folder:
        instantiate("model", resolved["model"]).fetch(folder)
        write_receipt(folder, local_files=resolved["data"])
