import logging

from narrowgauge.files import replacing_folder
from narrowgauge.project import paths
from narrowgauge.project.receipts import write_receipt
from narrowgauge.project.schema import Settings, instantiate

log = logging.getLogger(__name__)


def run(resolved: Settings, precision: str) -> None:
    backend = instantiate("backend", resolved["backend"])
    log.info("building %s with %s", precision, resolved["builder"])
    with replacing_folder(paths.ENGINES / precision) as folder:
        engine = backend.build(paths.graph(precision), folder)
        if engine is None:
            log.info("this backend runs the graph as it is, and builds no engine")
        write_receipt(
            folder,
            builder=resolved["builder"],
            engine=engine and engine.name,
            engine_bytes=engine and engine.stat().st_size,
        )
