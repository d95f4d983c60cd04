"""The stage that scores the predictions, judges the figures, and writes them and the page."""

from dataclasses import dataclass

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.common.files import digest, replacing_folder, write_text
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.tables import accuracy_table, class_table, csv_text
from narrowgauge.pipeline.freshness.stamps import Hashes, trace
from narrowgauge.pipeline.measured_project import identity_of
from narrowgauge.pipeline.results.cost_estimate import CostEstimate
from narrowgauge.pipeline.results.device_results import (
    DeviceResults,
    device_table,
    layer_time_table,
)
from narrowgauge.pipeline.results.record import Record
from narrowgauge.pipeline.results.run_page import page_html
from narrowgauge.pipeline.results.scored_run import ScoredRun, score_run
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.pipeline.table import STAGES, steps
from narrowgauge.report.text import run_text
from narrowgauge.tasks.auto import AutoTask


@dataclass(frozen=True, kw_only=True)
class Presentation:
    """What changes how figures are shown or judged, and changes no figure."""

    limits: Limits
    settings: Settings


@dataclass(frozen=True, kw_only=True)
class ReportSettings(DecodingSettings):
    precisions: list[str]
    tuned_for: str
    linted_as: TunedFor
    build: BuildSettings
    runs_graphs: bool  # whether the backend is ONNX Runtime
    device_name: str | None
    attached: str  # the fingerprint of measurements/
    frontier: str | None = None  # that of metrics/frontier.csv, while `tune`'s plan is obeyed
    label_offset: int
    model_name: str
    params_hash: str
    versions: dict[str, str]
    presentation: Presentation

    @property
    def batch(self) -> int:
        return self.build.opt_batch


def _estimate(settings: ReportSettings) -> CostEstimate:
    estimate = CostEstimate()
    for precision in (each for each in settings.precisions if each in QUANTIZED):
        graph = load_graph(paths.graph(precision))
        estimate.add(precision, graph, settings.linted_as, settings.batch)
    return estimate


def _provenance(settings: ReportSettings, scored: ScoredRun) -> dict[str, str]:
    results = scored.results
    reference = results.summary[REFERENCE]
    calibration_hash = digest(paths.BATCHES / "calibration/manifest.json")
    return {
        "model": settings.model_name,
        **{f"{name}.onnx": f"sha256:{digest(paths.graph(name))}" for name in results.summary},
        "calibration": f"{scored.calibration_samples:,} samples, sha256:{calibration_hash}",
        "evaluation": f"{results.samples:,} samples, sha256:{results.data_hash}",
        "task": scored.task.name,
        "tuned for": settings.tuned_for,
        "run by": reference["runtime"],
        "built by": reference.get("builder", "no engines"),
        **settings.versions,
    }


def _write_tables(scored: ScoredRun) -> None:
    # Programs read these columns, so those of our own tasks are there whatever the task.
    table = accuracy_table(scored.results, [*AutoTask.metrics, *scored.task.metrics])
    write_text(paths.TABLE, csv_text(table.reset_index()))
    write_text(paths.LAYER_PRECISIONS, csv_text(scored.built))
    write_text(paths.DEVICES, csv_text(device_table(scored.results)))
    write_text(paths.LAYER_TIMES, csv_text(layer_time_table(scored.results)))
    names = scored.task.truth_of_classes(scored.truth).manifest.classes
    write_text(paths.CLASSES, csv_text(class_table(scored.runs, names)))


def _render(
    settings: ReportSettings, scored: ScoredRun, judgement: Judgement, made_from: Hashes
) -> None:
    provenance = _provenance(settings, scored)
    # The page is made before anything is written, since it is the most likely to fail.
    flat = settings.presentation.settings
    html = page_html(scored, judgement, provenance, flat, settings.frontier is not None)
    text = run_text(scored.results, scored.task.name, judgement)
    text += f"\nThe report is {paths.REPORT / 'index.html'}."
    Record(scored.results, provenance, flat, settings.params_hash, made_from).save()
    _write_tables(scored)
    with replacing_folder(paths.REPORT) as report:
        write_text(report / "summary.txt", text + "\n")
        write_text(report / "index.html", html)
    print(text)


def run(settings: ReportSettings) -> None:
    lineage = trace(steps(settings.precisions))
    lineage.require_whole()
    task = settings.task.make()
    devices = DeviceResults(settings.precisions, settings.runs_graphs)
    identity = identity_of(settings.build.deciding(), settings)
    devices.gather(identity, settings.device_name)
    scored = score_run(task, devices, settings.label_offset, _estimate(settings), lineage.warnings)
    judgement = Judgement(settings.presentation.limits)
    judgement.against_fp32(scored.results)
    judgement.note_speed(scored.results)
    own_settings = STAGES["report"].settings_path()
    made_from = lineage.hashes | {own_settings.as_posix(): digest(own_settings)}
    _render(settings, scored, judgement, made_from)
