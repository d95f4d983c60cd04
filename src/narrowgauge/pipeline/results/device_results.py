"""What devices measured for a project: which of it counts, and its rows for the tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import pandas as pd

from narrowgauge.backends.graph_rules import fallback_warnings
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.devices.identity import ProjectIdentity
from narrowgauge.devices.records import DeviceRecord, attached_records
from narrowgauge.evaluation.engines import diagnose_command
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.results import LayerTime, Results
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Scored
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.runner.machine import ONNX_RUNTIME
from narrowgauge.runner.measurement import Measurement

_RENEW = "Measure and attach it again, or delete its folder."


@dataclass
class DeviceResults:
    precisions: Sequence[str]
    runs_graphs: bool  # whether the project's backend is ONNX Runtime
    records: list[DeviceRecord] = field(default_factory=list)
    main: DeviceRecord | None = None  # the configured device's, or else the last attached
    refusals: list[str] = field(default_factory=list)

    def gather(self, identity: ProjectIdentity, name: str | None) -> None:
        """`name` is that of the configured device."""
        own = DeviceRecord.load(paths.MEASUREMENT)
        self.records = [replace(own, name=name)] if own.measurements else []
        for record in reversed(attached_records(paths.MEASUREMENTS)):
            if any(_is_same_device(record, each) for each in self.records):
                continue
            if refusal := identity.refusal(record):
                self.refusals.append(f"{refusal} {_RENEW}")
            else:
                self.records.append(record)
        self.main = next((each for each in self.records if not each.is_of_own_engine), None)

    def _counted(self, record: DeviceRecord) -> Iterator[Measurement]:
        for each in record.measurements:
            is_own_engine = each.build_settings is None
            if is_own_engine if record.is_of_own_engine else each.precision in self.precisions:
                yield each

    def receipt(self, precision: str) -> dict[str, Any]:
        """What `build` noted, unless the engine that counts was built on an attached device."""
        receipt = read_receipt(paths.ENGINES / precision)
        measurement = self.main.of(precision) if self.main and self._is_attached() else None
        if measurement is None or measurement.engine is None:
            return receipt
        precisions = measurement.engine.precisions
        return receipt | {
            "builder": measurement.machine.runtime,
            "engine": f"{precision}.engine",
            "engine_bytes": measurement.engine.size,
            "precisions": precisions,
            "evidence": "engine inspector",
            "warnings": fallback_warnings(receipt["quantised"], precisions, precision),
        }

    def _is_attached(self) -> bool:
        return self.main is not None and self.main.path != paths.MEASUREMENT

    def main_figures(self, precision: str, scorer: Scorer) -> dict[str, Any]:
        """The precision's entry in engines.json, if it was measured."""
        if self.main is None or (measurement := self.main.of(precision)) is None:
            return {}
        if self._is_attached() and measurement.engine and measurement.accuracy:
            expected = Predictions.load(paths.predictions(precision))
            found = self.main.predictions(measurement)
            assert found is not None
            compared = {"samples": len(scorer.truth.manifest.names), "runtime": expected.runtime}
            distance = scorer.task.distance(expected, found)
            measurement = replace(measurement, from_graph=distance | compared)
        return self.figures(self.main, measurement)

    def predictions(self, record: DeviceRecord | None) -> dict[str, Predictions]:
        if record is None:
            return {}
        found = {each.precision: record.predictions(each) for each in self._counted(record)}
        return {precision: each for precision, each in found.items() if each}

    def figures(self, record: DeviceRecord, measurement: Measurement) -> dict[str, Any]:
        is_other = measurement.machine.library == ONNX_RUNTIME and not self.runs_graphs
        return record.figures(measurement) | {"is_other_runtime": is_other}

    def _failed_checks(self, record: DeviceRecord) -> Iterator[tuple[Measurement, str]]:
        for each in (each for each in self._counted(record) if each.failed_check):
            yield each, f"{each.precision} failed check.py on {record.device}: {each.failed_check}."

    def faults(self) -> list[str]:
        """What leaves no figure to trust. With its accuracy, a broken engine fails the gate."""
        if self.main is None:
            return self.refusals
        # The gate itself judges an engine that parts from its graph.
        failed = (pair for pair in self._failed_checks(self.main) if not pair[0].parting)
        return [text for each, text in failed if not each.accuracy or each.precision == REFERENCE]

    def warnings(self) -> list[str]:
        failed = [text for record in self.records for _, text in self._failed_checks(record)]
        failed += [
            f"On {record.device}, the {each.precision.upper()} engine parts from its graph: "
            f"{each.parting}. There, `{diagnose_command(each.precision)}` finds where."
            for record in self.records
            for each in self._counted(record)
            if each.parting and record is not self.main
        ]
        return [text for text in (*self.refusals, *failed) if text not in self.faults()]

    def rows(self, scorer: Scorer, main_runs: Mapping[str, Scored]) -> Iterator[dict[str, Any]]:
        """A row for each precision on each device. Each device's own FP32 is its reference."""
        for record in self.records:
            runs = main_runs
            if record is not self.main:
                found = self.predictions(record)
                own = scorer
                if REFERENCE in found:
                    own = Scorer(scorer.task, found[REFERENCE], scorer.truth)
                runs = {name: own.score(each) for name, each in found.items()}
            for each in self._counted(record):
                accuracy = runs[each.precision].summary if each.accuracy else {}
                figures = {**accuracy, **self.figures(record, each)}
                plain = {
                    key: value for key, value in figures.items() if not isinstance(value, dict)
                }
                yield {"device": record.device, "precision": each.precision, **plain}

    def layer_times(self) -> Iterator[LayerTime]:
        for record in self.records:
            for each in self._counted(record):
                for layer in each.timing.layers if each.timing else ():
                    yield LayerTime(
                        device=record.device,
                        runtime=each.machine.runtime,
                        precision=each.precision,
                        layer=layer.name,
                        layer_precision=layer.precision,
                        ms=layer.ms,
                        graph_layers=layer.nodes,
                    )


def _is_same_device(first: DeviceRecord, second: DeviceRecord) -> bool:
    """Such as the configured one, whose own measurements were attached for CI."""
    if first.is_of_own_engine or second.is_of_own_engine:
        return False
    libraries = {record.measurements[0].machine.library for record in (first, second)}
    return first.device == second.device and len(libraries) == 1


def device_table(results: Results) -> pd.DataFrame:
    first = ["device", "precision", "runtime", "latency_median_ms"]
    first += ["speedup", "speedup_low", "speedup_high"]
    columns = dict.fromkeys([*first, *(key for row in results.devices for key in row)])
    return pd.DataFrame(list(map(dict, results.devices)), columns=list(columns), dtype=object)


def layer_time_table(results: Results) -> pd.DataFrame:
    rows = [
        asdict(each) | {"graph_layers": " + ".join(each.graph_layers)}
        for each in results.layer_times
    ]
    return pd.DataFrame(rows, columns=[each.name for each in fields(LayerTime)])
