"""`narrowgauge diagnose`: where an engine parts from its graph, and the remedy for tuned.yaml."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.link import Link
from narrowgauge.commands.current import bring_up_to_date, configuration, site_of
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import as_inputs, input_specs
from narrowgauge.common.files import replacing_folder
from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.configuration.tuned_file import read_tuned, write_tuned
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.devices.graph_check import GraphCheck
from narrowgauge.devices.site import Site
from narrowgauge.diagnosis.locating import nodes_text
from narrowgauge.diagnosis.search import Diagnosis, Evidence, Wider, diagnose
from narrowgauge.diagnosis.trials import Trials
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.pipeline.settings.settings_file import read_settings
from narrowgauge.pipeline.stages.quantize import QuantizeSettings
from narrowgauge.pipeline.table import STAGES
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.tuned import Tuned, model_hash

_JOURNAL = paths.DIAGNOSIS / "journal"
_GRAPH, _INPUTS = "fault.onnx", "inputs.npz"


def _precisions_on(site: Site, wanted: list[str]) -> list[str]:
    """Those that the device can run. It is asked first, since making the graphs may take long."""
    if site.runs_graphs:
        raise NarrowgaugeError(
            "backend=onnxruntime builds no engines, so none can part from its graph. Choose "
            "backend=auto, on a device that has TensorRT."
        )
    with site.link() as link:
        gpu = link.machine.gpu
    runnable = [name for name in wanted if name != "fp8" or (gpu and gpu.has_fp8)]
    if not runnable:
        raise NarrowgaugeError(f"{link.machine.name} has no FP8. Name another precision.")
    return runnable


def _save(evidence: Evidence, target: Path) -> None:
    inputs = as_inputs(evidence.feed, input_specs(evidence.model.graph))
    with replacing_folder(target) as folder:
        save_graph(evidence.model, folder / _GRAPH)
        np.savez(folder / _INPUTS, allow_pickle=False, **inputs)


def _findings(precision: str, found: Diagnosis, held: Wider, trials: Trials) -> str:
    engine = f"The {precision.upper()} engine of {trials.link.machine.runtime}"
    samples = f"on {len(trials.check.chunks.rows)} calibration samples"
    if found.parting is None:
        return f"{engine} agrees with its graph {samples}. There is no fault to find."
    lines = [f"{engine} parts from its graph {samples}: {found.parting}."]
    for nodes in found.faults:
        unknown = "No part of the graph shows a fault that the whole has."
        lines.append(f"There is a fault in {nodes_text(nodes)}." if nodes else unknown)
    if found.unmended:
        folder = paths.DIAGNOSIS / precision
        return "\n".join(
            [
                *lines,
                f"No wider type mends the engine, so {paths.TUNED} is as it was. The smallest "
                f"graph that was seen to fail is {folder / _GRAPH}, and its input is "
                f"{folder / _INPUTS}. Try another release of TensorRT, or report these to NVIDIA.",
            ]
        )
    changes = (f"{n!r} in {wide.upper()}" for n, wide in found.wider.items() if held.get(n) != wide)
    lines.append(f"With {', '.join(changes)}, a new engine agrees with its graph.")
    lines.append(f"Wrote that to {paths.TUNED}. Run `dvc repro`, and commit the file.")
    return "\n".join(lines)


class _ProjectSearch:
    """What the searches of a project's precisions share."""

    def __init__(self) -> None:
        self._settings = read_settings(STAGES["quantize"].settings_path(), QuantizeSettings)
        self._model = load_graph(paths.IMPORTED_GRAPH)
        self._statistics = Statistics.load(paths.STATISTICS)
        self._calibration = Manifest.load(paths.BATCHES / "calibration")
        if not self._calibration.names:
            raise NarrowgaugeError("There are no samples to search on. Set dataset.calibration.")
        self._check = GraphCheck.on(self._calibration, self._model, self._settings.decoding())

    def _tuned(self, precision: str, wider: Wider | None = None) -> Tuned:
        """What the file holds now, with these nodes if any are given."""
        tuned = read_tuned(paths.TUNED) or Tuned(model_hash(self._model))
        return replace(tuned, wider={**tuned.wider, precision: wider}) if wider else tuned

    def _widening(self, precision: str) -> Callable[[Wider], ir.Model] | None:
        """What makes the graph that the pipeline would. No setting changes one that was given."""
        if precision in (REFERENCE, read_receipt(paths.IMPORTED)["given_precision"]):
            return None

        def widened(wider: Wider) -> ir.Model:
            settings = replace(self._settings, tuned=self._tuned(precision, wider))
            return settings.graph(self._model, self._statistics, precision, self._calibration).model

        return widened

    def run(self, precision: str, site: Site, link: Link) -> bool:
        """Whether its engine agrees with its graph in the end."""
        trials = Trials(link, site.settings(precision), self._check, site.scratch, _JOURNAL)
        held = self._tuned(precision).wider.get(precision, {})
        graph = load_graph(paths.graph(precision))
        found = diagnose(graph, precision, trials, held, self._widening(precision))
        if found.unmended:
            _save(found.unmended, paths.DIAGNOSIS / precision)
        elif found.parting:
            write_tuned(paths.TUNED, self._tuned(precision, found.wider))
        print(_findings(precision, found, held, trials), flush=True)
        return not found.unmended


def diagnose_project(precision: str | None) -> bool:
    """Whether every engine that was tried agrees with its graph, or was mended."""
    current = configuration()
    if precision and precision not in current.precisions:
        raise NarrowgaugeError(
            f"The project has no {precision}. Name one of {', '.join(current.precisions)}, or add "
            "it to `precisions`."
        )
    site = site_of(current)
    precisions = _precisions_on(site, [precision] if precision else list(current.precisions))
    bring_up_to_date("quantize")
    search = _ProjectSearch()
    with site.link() as link:
        are_sound = [search.run(each, site, link) for each in precisions]
    # Only a search that was cut short is taken up again, since a new driver may change all.
    shutil.rmtree(_JOURNAL, ignore_errors=True)
    return all(are_sound)
