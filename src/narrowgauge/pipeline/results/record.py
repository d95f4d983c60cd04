"""`metrics/run.json`: what a run came from, and its outcomes. It is small, and is kept in git."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import write_json
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.common.stored_format import Content, StoredFormat
from narrowgauge.configuration import paths
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.outcomes import Outcomes
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.task import Task
from narrowgauge.pipeline.freshness.fingerprints import content_hash
from narrowgauge.pipeline.freshness.stamps import Hashes
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.outputs import Outputs


def _describe_the_metrics(content: Content) -> None:
    """Version 1 had three tasks, which its outcomes tell apart. It kept no hashes or warnings."""
    arrays = content["outcomes"][REFERENCE]["arrays"]
    task: type[Task] = Outputs
    if "agreement" in arrays:
        task = Classification
    elif "map" in arrays:
        task = BoxDetection
    content["metrics"] = list(map(asdict, task.metrics))
    content |= {"made_from": {}, "warnings": [], "faults": []}


def _add_no_devices(content: Content) -> None:
    content |= {"devices": [], "unmeasured": []}


# Its version stands for the whole of metrics/.
FORMAT = StoredFormat([_describe_the_metrics, _add_no_devices])


def _figures_hash(results: Results) -> str:
    return content_hash([results.summary, results.engines])


@dataclass(frozen=True)
class Record:
    results: Results
    provenance: dict[str, str]
    settings: dict[str, Any]
    params_hash: str
    made_from: Hashes  # the settings, samples, graphs, engines and predictions behind the figures
    is_edited: bool = False  # whether the figures are not those that were saved with it

    def named(self, name: str) -> "Record":
        return replace(self, results=replace(self.results, name=name))

    def save(self) -> None:
        results = self.results
        write_json(paths.SUMMARY, results.summary)
        write_json(paths.ENGINE_METRICS, results.engines)
        content = {
            "provenance": self.provenance,
            "settings": self.settings,
            "params_hash": self.params_hash,
            "data_hash": results.data_hash,
            "made_from": self.made_from,
            "figures_hash": _figures_hash(results),
            "warnings": results.warnings,
            "faults": results.faults,
            "unmeasured": results.unmeasured,
            "devices": results.devices,
            "metrics": list(map(asdict, results.metrics)),
            "outcomes": {name: each.to_json() for name, each in results.outcomes.items()},
        }
        FORMAT.write_json(paths.RECORD, content)

    @classmethod
    def load(cls, name: str, read: Callable[[Path], bytes | None], remedy: str) -> "Record":
        """The record of the workspace or revision `name`. `read` gives its files, or `None`."""

        def parsed(path: Path) -> dict[str, Any]:
            if (content := read(path)) is None:
                raise NarrowgaugeError(f"{path} is missing from {name}. {remedy}")
            try:
                return {**json.loads(content)}
            except (ValueError, TypeError) as error:
                raise NarrowgaugeError(
                    f"{path} in {name} is damaged ({error}). {remedy}"
                ) from error

        def by_precision(path: Path) -> dict[str, dict[str, Any]]:
            return {precision: {**figures} for precision, figures in parsed(path).items()}

        try:
            summary = by_precision(paths.SUMMARY)
            engines = by_precision(paths.ENGINE_METRICS)
            own = FORMAT.migrated(paths.RECORD, parsed(paths.RECORD))
            metrics = tuple(Metric(**each) for each in own["metrics"])
            outcomes = {
                precision: Outcomes.from_json(own["outcomes"][precision], metrics)
                for precision in (REFERENCE, *own["outcomes"])
            }
            results = Results(
                name=name,
                data_hash=own["data_hash"],
                metrics=metrics,
                summary=summary,
                engines=engines,
                outcomes=outcomes,
                warnings=tuple(own["warnings"]),
                faults=tuple(own["faults"]),
                unmeasured=tuple(own["unmeasured"]),
                devices=tuple(map(dict, own["devices"])),
            )
            return cls(
                results,
                provenance=own["provenance"],
                settings={**own["settings"]},
                params_hash=own["params_hash"],
                made_from={**own["made_from"]},
                is_edited=own.get("figures_hash") not in (None, _figures_hash(results)),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise NarrowgaugeError(
                f"The metrics in {name} are damaged ({error!r}). {remedy}"
            ) from error
