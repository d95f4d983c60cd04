"""The part of an exported folder that `check.py` works from: the runner, a plan, and its files."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.engine_build import has_fp16_scales
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.backends.session import RUNTIME, Session, in_parallel
from narrowgauge.common.feeds import Feed
from narrowgauge.common.files import digest, require_free_space, write_json, write_text
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.common.progress import progress
from narrowgauge.data.stored.stored_samples import StoredFeeds
from narrowgauge.deployment.trtexec import EngineBuild
from narrowgauge.devices.connection import runner_sources
from narrowgauge.devices.identity import ProjectIdentity
from narrowgauge.devices.site import for_onnx_runtime
from narrowgauge.runner.exported import plan
from narrowgauge.runner.exported.judging import answers_of, limits_for
from narrowgauge.runner.feeds import in_batches
from narrowgauge.runner.files import bytes_hash, with_checksum
from narrowgauge.runner.frames import packed
from narrowgauge.runner.readings.reading import Arrays, Reading

_SCRIPT = Path(__file__).parent / "target/check.py"


@dataclass(frozen=True)
class CheckedModel:
    build: EngineBuild
    reference: ir.Model
    reading: Reading
    measures: str | None = None  # the project's precision that `--save` files it under
    adapt: Callable[[Feed], Feed] | None = None  # from the project's inputs to its own


class _Files:
    """Each file is kept once, under its hash, unless the folder has it already."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        graphs = sorted(folder.rglob("*.onnx"))
        self.paths = {digest(path): path.relative_to(folder).as_posix() for path in graphs}

    def add(self, content: bytes) -> str:
        name = bytes_hash(content)
        if name not in self.paths:
            self.paths[name] = (plan.PLAN.parent / name).as_posix()
            (self._folder / self.paths[name]).write_bytes(content)
        return name

    def add_answers(self, answers: Iterable[Arrays]) -> str:
        return self.add(b"".join(packed({}, answer) for answer in answers))


class _Planner:
    def __init__(self, folder: Path, samples: StoredFeeds) -> None:
        self.files = _Files(folder)
        self._folder = folder
        self._samples = samples
        self._known: dict[int, list[Arrays]] = {}  # by graph, since models share their reference

    def _answers(self, graph: ir.Model, model: CheckedModel, chunks: SampleChunks) -> list[Arrays]:
        if id(graph) in self._known:
            return self._known[id(graph)]
        session = Session(graph)
        feeds = in_batches(chunks.feeds(), 1 if session.runs_singly else session.fixed_batch or 1)
        batches = in_parallel(lambda feed: (session.run(feed), dict(feed)), feeds)
        answers = self._known[id(graph)] = []
        with progress(f"answers for {model.build.name}", len(chunks.rows)) as advance:
            for answer in answers_of(model.reading, batches):
                answers.append(answer)
                advance(1)
        return answers

    def planned(self, model: CheckedModel) -> plan.PlannedModel:
        build = model.build
        facts = GraphFacts.of(build.made)
        count = len(self._samples)
        # Spread over the set, which may be sorted by class.
        rows = np.linspace(0, count - 1, min(count, model.reading.check_samples), dtype=int)
        chunks = SampleChunks(self._samples, rows.tolist(), bool(facts.varying), model.adapt)
        fp32 = self._answers(model.reference, model, chunks)
        own = self._answers(build.made, model, chunks)
        variants = {
            variant: {"graph": self.files.add(graph_bytes(each.model)), "job": asdict(each.job)}
            for variant, each in build.attempts.items()
        }
        loading = asdict(build.settings.engine_file(Path(), facts))
        del loading["path"]
        return plan.PlannedModel(
            name=build.name,
            measures=model.measures,
            exported=digest(self._folder / f"{build.name}.onnx"),
            for_onnxruntime=self.files.add(for_onnx_runtime(build.made)),
            variants=variants,
            has_fp16_scales=has_fp16_scales(build.made),
            loading=loading,
            reading=model.reading.to_json(),
            chunks=[self.files.add(chunks.packed(rows)) for rows in chunks.parts],
            answers=self.files.add_answers(own),
            fp32_answers=self.files.add_answers(fp32),
            limits=limits_for(model.reading, fp32, own),
        )

    def evaluation(self, model: CheckedModel) -> list[str]:
        samples = self._samples
        have_own_sizes = bool(GraphFacts.of(model.reference).varying)
        chunks = SampleChunks(samples, range(len(samples)), have_own_sizes)
        needed = len(chunks.packed(chunks.parts[0])) * (len(chunks.parts) - 1)
        require_free_space(self._folder, needed, "--with-evaluation")
        names = []
        with progress("packing the evaluation set", len(samples)) as advance:
            for rows in chunks.parts:
                names.append(self.files.add(chunks.packed(rows)))
                advance(len(rows))
        return names


def write_checks(
    folder: Path,
    models: Sequence[CheckedModel],
    samples: StoredFeeds,
    project: ProjectIdentity,
    *,
    with_evaluation: bool,
) -> None:
    """The folder must have each model's graph, and the script that builds them with trtexec."""
    shutil.copyfile(_SCRIPT, folder / _SCRIPT.name)
    for name, source in runner_sources().items():
        write_text(folder / name, source)
    (folder / plan.PLAN.parent).mkdir()
    planner = _Planner(folder, samples)
    planned = list(map(planner.planned, models)) if len(samples) else []
    evaluation = planner.evaluation(models[0]) if with_evaluation else []
    content = {
        "format_version": plan.FORMAT_VERSION,
        "files": planner.files.paths,
        "models": list(map(asdict, planned)),
        "project": asdict(project),
        "build_script": digest(folder / plan.BUILD_SCRIPT),
        "answered_by": RUNTIME,
        "evaluation": evaluation,
        "evaluation_count": len(samples) if with_evaluation else 0,
    }
    write_json(folder / plan.PLAN, with_checksum(content))
