from narrowgauge.files import replacing_folder
from narrowgauge.project import paths
from narrowgauge.project.receipts import write_receipt
from narrowgauge.project.schema import Settings, instantiate


def run(resolved: Settings) -> None:
    with replacing_folder(paths.MODEL) as folder:
        instantiate("model", resolved["model"]).fetch(folder)
        write_receipt(folder, local_files=resolved["data"])
