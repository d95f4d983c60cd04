"""`narrowgauge tune`: the fastest graph within the project's limits, written to `tuned.yaml`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.commands.current import bring_up_to_date, configuration
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.files import digest, write_text
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import QUANTIZED
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration
from narrowgauge.configuration.tuned_file import read_tuned, write_tuned
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.devices.predicting import Predictor
from narrowgauge.devices.site import Site
from narrowgauge.evaluation.checks import Limits
from narrowgauge.lint.verdict import MOST_RELATIVE_BYTES
from narrowgauge.pipeline.freshness.fingerprints import content_hash
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.measured_project import decoding_settings
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.pipeline.settings.resolve import Resolver, stage_files
from narrowgauge.pipeline.tune.attempts import Attempted, Attempts
from narrowgauge.pipeline.tune.device_runs import DeviceRuns
from narrowgauge.pipeline.tune.journal import journal_in
from narrowgauge.pipeline.tune.judge import Judge
from narrowgauge.pipeline.tune.run import chosen_candidate
from narrowgauge.quantize.mixes import Mixes
from narrowgauge.quantize.quantizer import Quantizer
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.tuned import Tuned, model_hash
from narrowgauge.report.frontier import FrontierRow, frontier_csv
from narrowgauge.tuning.search import MOST_BUILDS
from narrowgauge.tuning.space import FP16

log = logging.getLogger(__name__)
_NO_DEVICE = "none"
_HOW_TO_TIME = "To tune on your device, set device=ssh and device.host."


def _kept_from_before(model: str) -> Tuned:
    """The remedies of `diagnose` stay, and hold for every candidate."""
    before = read_tuned(paths.TUNED) or Tuned(model)
    if before.model != model:
        log.warning("%s is another model's, so nothing of it is kept.", paths.TUNED)
        return Tuned(model)
    return replace(before, plan=None)


def _device(current: Configuration, site: Site, quantizer: Quantizer, judge: Judge) -> DeviceRuns:
    with site.link() as link:
        machine = link.machine
    comparison = judge.comparison
    manifest = comparison.truth.manifest
    make = Predictor.of_kept_outputs if site.remote else Predictor.of_whole_outputs
    whole = make(quantizer.model, quantizer.truth.manifest, quantizer.decoding)
    chunks = SampleChunks(whole.chunks.samples, judge.rows, manifest.has_own_sizes)
    name = current.sections["device"].target.name or machine.name
    predictor = replace(whole, manifest=manifest, chunks=chunks)
    return DeviceRuns(site, machine, name, predictor, GraphFacts.of(quantizer.model))


def _precisions(current: Configuration, device: DeviceRuns | None, is_for_dla: bool) -> list[str]:
    """Those of the project, as far as its device has them."""
    asked = [name for name in QUANTIZED if name in current.precisions] or ["int8"]
    gpu = device.machine.gpu if device else None
    if "fp8" in asked and (is_for_dla or (gpu and not gpu.has_fp8)):
        log.warning("FP8 is not tried, since the device has none.")
        asked.remove("fp8")
    return asked


def _timed_by(device: DeviceRuns | None) -> str:
    return device.machine.runtime if device else "estimate"


def _rows(attempts: Attempts, chosen: Attempted) -> Iterator[FrontierRow]:
    """All rows have the measure that came nearest to its limit, or went furthest beyond it."""
    listed = [each for each in attempts.made.values() if each.took_a_build]
    checks = [
        check
        for each in listed
        for check in each.ruling.checks
        if check.measure in _measures(chosen)
    ]
    measure = max(checks, key=lambda check: check.allowance_used).measure
    device = attempts.device
    for each in listed:
        check = next((check for check in each.ruling.checks if check.measure == measure), None)
        ranged = check if check and check.low != check.high else None
        layers = list(each.plan.layers.values())
        speedup, low, high = each.pace.speedups if each.pace else (None, None, None)
        yield FrontierRow(
            candidate=each.name,
            chosen=each is chosen,
            passes=each.ruling.passes,
            int8_layers=layers.count("int8"),
            fp8_layers=layers.count("fp8"),
            fp16_layers=layers.count(FP16),
            techniques=" ".join(each.plan.techniques),
            latency_ms=each.pace.latency_ms if each.pace else None,
            speedup=speedup,
            speedup_low=low,
            speedup_high=high,
            estimated_relative_bytes=each.estimated_bytes,
            timed_by=_timed_by(device),
            device=device.name if device else _NO_DEVICE,
            measure=measure,
            value=check.value if check else None,
            low=ranged.low if ranged else None,
            high=ranged.high if ranged else None,
            limit=next(c.limit for c in checks if c.measure == measure),
            error=each.ruling.error,
            samples=len(attempts.judge.rows),
            runtime=check.runtime if check else "",
            graph=each.plan.graph,
        )


def _measures(tried: Attempted) -> set[str]:
    return {check.measure for check in tried.ruling.checks}


def _doubts(attempts: Attempts, chosen: Attempted, limits: Limits) -> Iterator[str]:
    for check in chosen.ruling.checks:
        if check.verdict == "inconclusive":
            yield (
                f"The limit on the {check.measure} is met, but not proven, since the interval "
                "reaches beyond it. More calibration samples would choose better."
            )
    if attempts.device is None:
        yield f"Nothing was timed, so the speed is only estimated. {_HOW_TO_TIME}"
        if MOST_RELATIVE_BYTES < (chosen.estimated_bytes or 1) < 1:
            yield "So small a gain by estimate may be none on a device."
    elif not attempts.device.machine.builds_engines:
        yield "The times are ONNX Runtime's, and say nothing of TensorRT's."
    if chosen.pace and chosen.pace.speedups[0] < (limits.least_speedup or 0):
        yield "No candidate that keeps the accuracy reaches compare.least_speedup."
    if limits.least_int8_share is not None or limits.least_fp8_share is not None:
        yield "The search does not heed compare.least_int8_share or least_fp8_share."
    for each in attempts.made.values():
        is_left = each.name in QUANTIZED and chosen.plan.precision not in (FP16, each.name)
        if is_left and not each.ruling.passes:
            yield f"{each.name.upper()} may fail the gate. If so, take it out of `precisions`."


def _written(attempts: Attempts, chosen: Attempted, kept: Tuned) -> Sequence[str]:
    device = attempts.device
    runtime = chosen.ruling.checks[0].runtime
    plan = replace(
        chosen.plan,
        device=device.name if device else _NO_DEVICE,
        speed=f"{chosen.speed()}, {f'timed by {_timed_by(device)}' if device else 'not timed'}.",
        accuracy=f"{chosen.ruling.sentence()} Run by {runtime}, on {len(attempts.judge.rows)} "
        "calibration samples that the fit had not seen.",
    )
    write_text(paths.FRONTIER, frontier_csv(list(_rows(attempts, chosen))))
    write_tuned(paths.TUNED, replace(kept, plan=plan))
    place = f"on {device.name}" if device else "by estimate"
    return [
        f"The fastest that passes {place} is {chosen.name} ({chosen.contents()}).",
        f"Speed: {plan.speed}",
        f"Accuracy: {plan.accuracy}",
        f"Wrote {paths.TUNED} and {paths.FRONTIER}. Next: dvc repro",
    ]


def tune(builds: int | None) -> str:
    current = configuration()
    bring_up_to_date("calibrate")
    if read_receipt(paths.IMPORTED)["given_precision"]:
        raise NarrowgaugeError("The model is quantised already. Give the float model to tune.")
    model = load_graph(paths.IMPORTED_GRAPH)
    kept = _kept_from_before(model_hash(model))
    kept.require_for(model, paths.TUNED)
    memo = Memo(paths.MEMO)
    resolver = Resolver(current, memo, on_this_host=True)
    calibration = Manifest.load(paths.BATCHES / "calibration")
    if not calibration.names:
        raise NarrowgaugeError("`tune` judges on calibration samples. Set dataset.calibration.")
    settings = replace(resolver.quantize(), tuned=kept)
    quantizer = settings.quantizer(model, Statistics.load(paths.STATISTICS), calibration)
    quantizer = replace(quantizer, is_searched=True)
    # The stage reads outputs only for their error. To be judged, they are scored in full.
    scoring = replace(
        quantizer,
        decoding=decoding_settings(current).decoding(),
        truth=replace(quantizer.truth, label_offset=current.sections["model"].shared.label_offset),
    )
    limits: Limits = current.sections["compare"].shared
    judge = Judge(scoring, limits)
    site = resolver.measure().site()
    device = _device(current, site, scoring, judge) if site else None
    precisions = _precisions(current, device, quantizer.placement.is_implicit)
    mixes = Mixes.in_precisions(quantizer, precisions, is_timed=device is not None)
    most = builds or (MOST_BUILDS if device else mixes.most_estimated + len(precisions[1:]))
    batch = (
        fixed_batch(model.graph) or BuildSettings.of(current.sections["backend"].target).opt_batch
    )
    inputs = [paths.IMPORTED_GRAPH, paths.STATISTICS, paths.BATCHES / "calibration/manifest.json"]
    rests_on = [stage_files(current, memo), list(map(digest, inputs)), _timed_by(device)]
    with journal_in(paths.TUNING, content_hash(rests_on)[:16]) as journal:
        attempts = Attempts(quantizer, mixes, judge, journal, device, batch, most)
        chosen = chosen_candidate(attempts, precisions)
        lines = _written(attempts, chosen, kept)
    for doubt in _doubts(attempts, chosen, limits):
        log.warning("%s", doubt)
    return "\n".join(lines)
