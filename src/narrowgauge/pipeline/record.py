"""`metrics/run.json`: what a run came from, and its outcomes. It is small, and is kept in git."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.evaluation.gate import Results
from narrowgauge.evaluation.outcomes import Outcomes
from narrowgauge.common.files import check_format, write_json
from narrowgauge.configuration import paths

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Record:
    results: Results
    provenance: dict[str, str]
    settings: dict[str, Any]
    params_hash: str

    def named(self, name: str) -> "Record":
        return replace(self, results=replace(self.results, name=name))

    def save(self) -> None:
        results = self.results
        write_json(paths.SUMMARY, results.summary)
        write_json(paths.ENGINE_METRICS, results.engines)
        content = {
            "format_version": FORMAT_VERSION,
            "provenance": self.provenance,
            "settings": self.settings,
            "params_hash": self.params_hash,
            "data_hash": results.data_hash,
            "outcomes": {name: each.to_json() for name, each in results.outcomes.items()},
        }
        write_json(paths.RECORD, content)

    @classmethod
    def load(cls, name: str, read: Callable[[Path], bytes | None], remedy: str) -> "Record":
        """`read` gives a file of the workspace or revision `name`, if that has it."""

        def parsed(path: Path) -> dict[str, Any]:
            if (content := read(path)) is None:
                raise NarrowgaugeError(f"{path} is missing from {name}. {remedy}")
            try:
                return {**json.loads(content)}
            except (ValueError, TypeError) as error:
                raise NarrowgaugeError(
                    f"{path} in {name} is damaged ({error}). {remedy}"
                ) from error

        summary, engines, own = map(parsed, (paths.SUMMARY, paths.ENGINE_METRICS, paths.RECORD))
        check_format(paths.RECORD, own, FORMAT_VERSION)
        try:
            precisions = dict.fromkeys(["fp32", *own["outcomes"]])
            outcomes = {key: Outcomes.from_json(own["outcomes"][key]) for key in precisions}
            summary, engines = ({k: {**each[k]} for k in each} for each in (summary, engines))
            results = Results(name, own["data_hash"], summary, engines, outcomes)
            return cls(results, own["provenance"], {**own["settings"]}, own["params_hash"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise NarrowgaugeError(
                f"The metrics in {name} are damaged ({error!r}). {remedy}"
            ) from error
