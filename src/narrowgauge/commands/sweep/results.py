"""A sweep's folder of results, in which the user may keep notes and edit the tables."""

import logging
from pathlib import Path

from narrowgauge.common.files import digest, filling_folder, write_text
from narrowgauge.evaluation.ranking import Ranking
from narrowgauge.evaluation.tables import csv_text
from narrowgauge.report.pareto import save_plot
from narrowgauge.report.ranking_text import ranking_text

log = logging.getLogger(__name__)
_NAMES = ("table.csv", "table.md", "pareto.png")
_HASHES = ".written"  # of the files as we wrote them, one a line


def _set_edited_files_aside(folder: Path) -> None:
    hashes = folder / _HASHES
    ours = hashes.read_bytes() if hashes.is_file() else b""
    for path in filter(Path.is_file, (folder / name for name in _NAMES)):
        if (found := digest(path)).encode() not in ours:
            kept = path.rename(path.with_stem(f"{path.stem}-{found[:8]}"))
            log.info("%s is not as the last sweep left it, so it is kept as %s.", path, kept.name)


def save_results(ranking: Ranking, folder: Path, *, with_plot: bool) -> None:
    _set_edited_files_aside(folder)
    table, text, plot = files = [folder / name for name in _NAMES]
    write_text(table, csv_text(ranking.table))
    write_text(text, ranking_text(ranking, markdown=True) + "\n")
    plot.unlink(missing_ok=True)
    if with_plot:
        with filling_folder(folder) as new:
            save_plot(ranking, new / plot.name)
    write_text(folder / _HASHES, "".join(f"{digest(each)}\n" for each in files if each.exists()))
