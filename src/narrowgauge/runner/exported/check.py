"""`check.py`: build, check, time and evaluate the models of an exported folder."""

from __future__ import annotations

import argparse
import math
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

from ..building import BuildHungError
from ..errors import FULL_DISK, NarrowgaugeError
from ..library import INSTALL
from ..lock import sole_use
from ..machine import (
    ONNX_RUNTIME,
    Machine,
    batch_outputs,
    find_machine,
    loaded,
    node_precisions,
    timings,
)
from ..measurement import VARIANTS, EngineRecord, Measurement
from ..parting import Parting, parting_of
from ..readings.reading import reading_from_json
from ..timing import Timing
from . import saving
from .engines import Found, find, unknown_origin
from .judging import Distance, answers_of, worst_distance
from .plan import CheckPlan, DamagedFolderError, PlannedModel
from .plugins import with_folder_plugins


class FolderCheck:
    def __init__(self, plan: CheckPlan, machine: Machine) -> None:
        self.plan = plan
        self.machine = machine
        self.found: dict[str, Found] = {}  # those that ran
        self.distances: dict[str, Distance] = {}  # the worst of each of those
        self.failures: dict[str, str] = {}
        self.partings: dict[str, Parting | None] = {}

    def _distance(self, model: PlannedModel, found: Found) -> Distance:
        plan = self.plan
        reading = reading_from_json(model.reading)
        graph, fp32 = plan.answers(model.answers), plan.answers(model.fp32_answers)
        with loaded(self.machine, {model.name: found.file}) as models:
            batches = batch_outputs(models[model.name], found.file, plan.feeds(model.chunks))
            try:
                answers = list(answers_of(reading, batches))
                self.partings[model.name] = parting_of(reading, fp32, graph, answers)
                return worst_distance(reading, answers, graph, fp32, model.limits)
            except (ValueError, KeyError, IndexError):  # the task cannot read such outputs
                return Distance("form", "its graph", math.nan, 0)

    def judge(self, model: PlannedModel, engine: Path | None) -> None:
        """One model's failure does not stop the others."""
        title = model.name + (".engine" if self.machine.builds_engines else ".onnx")
        gpu = self.machine.gpu
        if model.measures == "fp8" and gpu and not gpu.has_fp8:
            print(f"{title}: left out, since {gpu.name} has no FP8")
            return
        try:
            found = find(self.plan, model, self.machine, engine)
            worst = self.distances[model.name] = self._distance(model, found)
            self.found[model.name] = found
            passes, reason = worst.passes, str(worst)
        except (BuildHungError, DamagedFolderError):
            raise
        except NarrowgaugeError as error:
            passes, reason = False, str(error)
        if not passes:
            self.failures[model.name] = reason
        print(f"{title}: {'pass' if passes else 'FAIL'}, {reason}", flush=True)

    def time(self) -> dict[str, Timing]:
        plan = self.plan
        files = {name: found.file for name, found in self.found.items()}
        feeds = {m.name: next(plan.feeds(m.chunks)) for m in plan.models if m.name in files}
        return timings(self.machine, files, feeds, plan.folder) if files else {}

    def measurement(self, model: PlannedModel, timing: Timing | None) -> Measurement:
        """One that did not build or run is on record too, so that the project cannot ship it."""
        assert model.measures is not None
        measured = Measurement(
            precision=model.measures,
            graph=self.plan.project["graphs"][model.measures],
            machine=self.machine,
            build_settings=self.plan.project["build_settings"],
            timing=timing,
            failed_check=self.failures.get(model.name),
            parting=self.partings.get(model.name) if self.machine.builds_engines else None,
        )
        found = self.found.get(model.name)
        if found is None:
            return measured
        engine = accuracy = None
        if self.machine.builds_engines:
            engine = EngineRecord.of(found.file, node_precisions(self.machine, found.file))
        if self.plan.evaluation and self.distances[model.name].has_usable_outputs:
            accuracy = saving.evaluate(self.plan, model, self.machine, found.file)
        assert found.variant is not None
        return replace(measured, variant=found.variant, engine=engine, accuracy=accuracy)


def _print_times(check: FolderCheck, timed: Mapping[str, Timing]) -> None:
    for name, timing in timed.items():
        parts = [f"{timing.median_ms:.3f} ms for a batch of {timing.batch}"]
        parts.append(f"{timing.p99_ms:.3f} at the 99th percentile")
        if name != "fp16" and "fp16" in timed and timing.batch == timed["fp16"].batch:
            speedup, low, high = timing.speedup_over(timed["fp16"])
            parts.append(f"{speedup:.2f} times FP16's speed (95% interval {low:.2f} to {high:.2f})")
        parts.append(f"timed with {timing.timed_with}")
        parts.append(f"graph: {VARIANTS.get(check.found[name].variant or '', 'unknown')}")
        print(f"{name}: {', '.join(parts)}")
    for timing in list(timed.values())[:1]:
        print("; ".join([f"Timed by {check.machine.runtime}", *timing.state.values()]))
    if timed and not check.machine.builds_engines:
        print("These are ONNX Runtime's times, and say nothing of TensorRT's.")


def _chosen(plan: CheckPlan, paths: Sequence[Path]) -> list[tuple[PlannedModel, Path | None]]:
    by_name = {model.name: model for model in plan.models}
    for path in paths:
        if path.stem not in by_name:
            raise NarrowgaugeError(f"{path} is not named as one of: {', '.join(by_name)}.")
        if path.suffix == ".engine" and not path.is_file():
            raise NarrowgaugeError(f"{path} does not exist. Name no engine, and all are built.")
    named = [(by_name[path.stem], path if path.suffix == ".engine" else None) for path in paths]
    return named or [(model, None) for model in plan.models]


def _save(check: FolderCheck, timed: Mapping[str, Timing], target: Path, name: str | None) -> None:
    judged = {*check.found, *check.failures}
    models = [each for each in check.plan.models if each.measures and each.name in judged]
    ran = [check.found[model.name] for model in models if model.name in check.found]
    if not ran:
        raise NarrowgaugeError("Nothing was saved, since no model ran.")
    for found in ran:
        if found.variant is None:
            raise NarrowgaugeError(f"Nothing was saved, since {unknown_origin(found)}")
    measurements = [check.measurement(model, timed.get(model.name)) for model in models]
    saving.save(check.plan, target, measurements, name or check.plan.project["device_name"])
    if not check.plan.evaluation:
        print("It has no accuracy, since the folder was exported without --with-evaluation.")
    print(f"Wrote {target}. In the project, give it to `narrowgauge attach`.")


def _run(folder: Path, options: argparse.Namespace) -> int:
    plan = CheckPlan.load(folder)
    if not plan.models:
        raise NarrowgaugeError("The project had no samples, so there is nothing to check on.")
    chosen = _chosen(plan, options.engines)
    target = options.save and options.save.expanduser()
    if target:
        saving.require_replaceable(target)
    machine = find_machine(options.runtime, instead="add --runtime onnxruntime")
    check = FolderCheck(plan, with_folder_plugins(machine, folder))
    print(f"Checking against what {plan.answered_by} gave for the graphs.", flush=True)
    with sole_use(print):
        for model, engine in chosen:
            check.judge(model, engine)
        timed = check.time()
        _print_times(check, timed)
        if target:
            try:
                _save(check, timed, target, options.name)
            except NarrowgaugeError as error:
                print(f"error: {error}", file=sys.stderr)
                return 1 if check.failures else 2
    return 1 if check.failures else 0


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(
        description="Build the engines that are missing, check them, and time them.",
        epilog="The exit status is 1 if one fails, and 2 if they could not be checked.",
    )
    parser.add_argument("engines", type=Path, nargs="*", help="by default, all of this folder's")
    parser.add_argument("--runtime", choices=["auto", *INSTALL, ONNX_RUNTIME], default="auto")
    parser.add_argument("--save", type=Path, metavar="FILE", help="for `narrowgauge attach`")
    parser.add_argument("--name", help="what the project's tables are to call this device")
    options = parser.parse_args()
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that no half-written file stays
        signal.signal(ending, signal.default_int_handler)
    try:
        sys.exit(_run(folder, options))
    except KeyboardInterrupt:
        print("Stopped. The next run goes on from what was finished.", file=sys.stderr)
        sys.exit(130)
    except (NarrowgaugeError, OSError) as error:
        is_full = getattr(error, "errno", None) in FULL_DISK
        remedy = ". The disk is full. Free some space, and run this again." if is_full else ""
        print(f"error: {error}{remedy}", file=sys.stderr)
        sys.exit(2)
