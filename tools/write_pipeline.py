"""Write the repository's dvc.yaml from the table of stages: python tools/write_pipeline.py"""

from pathlib import Path
from textwrap import indent
from typing import Any

from narrowgauge.configuration import paths
from narrowgauge.configuration.params import document_text
from narrowgauge.pipeline.table import CONFIGURE, ITEM, STAGES, Stage

_HEADER = """\
# `configure` writes one file per stage into artifacts/config, with that stage's settings and the
# fingerprints of the data, code and libraries behind it. A stage reruns when its file changes.
"""
_PLOTS = f"""\
plots:
  - kl:
      template: bar_horizontal
      title: KL divergence from FP32
      x: kl
      y:
        {paths.TABLE.as_posix()}: precision
  - classes:
      template: conf/plots/classes.json
      title: Recall of each class
      x: class
      y:
        {paths.CLASSES.as_posix()}: recall
"""


def _output(path: Path) -> str | dict[str, Any]:
    if path.is_relative_to(paths.METRICS):
        return {path.as_posix(): {"cache": False}}
    return path.as_posix()


def _entry(stage: Stage) -> dict[str, Any]:
    command = f"python {stage.script.as_posix()}"
    entry: dict[str, Any] = {"cmd": f"{command} {ITEM}" if stage.items else command}
    if stage is CONFIGURE:
        entry |= {"always_changed": True, "params": [{paths.PARAMS.as_posix(): None}]}
    else:
        entry["deps"] = [path.as_posix() for path in (stage.settings_path(ITEM), *stage.reads)]
    entry["outs"] = list(map(_output, stage.writes))
    if stage.has_stamp:
        entry["outs"].append(stage.stamp_path(ITEM if stage.items else None).as_posix())
    if stage.metrics:
        entry["metrics"] = list(map(_output, stage.metrics))
    if not stage.items:
        return entry
    items = f"${{{stage.items_key}}}" if stage.items_key else list(stage.items)
    return {"foreach": items, "do": entry}


def dvc_text() -> str:
    entries = (document_text({name: _entry(stage)}, like="") for name, stage in STAGES.items())
    stages = indent("\n".join(entries), "  ")
    return f"{_HEADER}stages:\n{stages}\n{_PLOTS}"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "dvc.yaml").write_text(dvc_text())
