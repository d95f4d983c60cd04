"""The file that stands for each model of an exported folder, and what it is known to come from."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..building import BuildJob, build, failure_of
from ..errors import NarrowgaugeError
from ..files import bytes_hash, digest, write_bytes
from ..library import load_library
from ..machine import Machine, ModelFile
from ..measurement import AS_MADE, variants_to_try
from .plan import BUILD_SCRIPT, COPY_AGAIN, PLAN, Plan, PlannedModel

_TIMING_CACHE = "timing.cache"


@dataclass(frozen=True)
class Found:
    file: ModelFile
    variant: str | None  # `None` if nothing shows that it comes from the exported graph


def _note_of(engine: Path) -> Path:
    """Its lines are `sha256sum`'s, for the graph, the engine, and the file that had the flags."""
    return engine.with_name(f"{engine.name}.sha256")


def _variant_behind(plan: Plan, model: PlannedModel, engine: Path) -> str | None:
    note = _note_of(engine)
    hashes = set(note.read_text().split()) if note.is_file() else set()
    recipes = {plan.build_script, digest(plan.folder / PLAN)}
    if digest(engine) not in hashes or not hashes & recipes:
        return None
    return next((name for name, each in model.variants.items() if each["graph"] in hashes), None)


def _edited_graph(plan: Plan, model: PlannedModel) -> Path | None:
    path = plan.folder / f"{model.name}.onnx"
    if not path.is_file():
        raise NarrowgaugeError(f"{path} is missing. {COPY_AGAIN}")
    return None if digest(path) == model.exported else path


def _build(plan: Plan, model: PlannedModel, machine: Machine, engine: Path) -> None:
    edited = _edited_graph(plan, model)
    cache = plan.folder / _TIMING_CACHE if plan.timing_cache else None
    logs: list[str] = []
    for variant in variants_to_try(machine, is_quantised=model.is_quantised):
        print(f"building {engine.name}", "again, with FP32 scales" if logs else "", flush=True)
        attempt = model.variants[variant]
        graph = edited.read_bytes() if edited else plan.read(attempt["graph"])
        library = load_library(machine.library)
        job = BuildJob(**attempt["job"])
        outcome = build(library, graph, job, machine.gpu, cache, plan.build_minutes)
        logs.append(outcome.log)
        if outcome.plan is not None:
            hashes = {
                plan.files[attempt["graph"]]: bytes_hash(graph),
                engine.name: bytes_hash(outcome.plan),
                PLAN.as_posix(): digest(plan.folder / PLAN),
            }
            lines = [f"{value}  {name}\n" for name, value in hashes.items()]
            write_bytes(_note_of(engine), "".join(lines).encode())
            write_bytes(engine, outcome.plan)
            return
    log = engine.with_suffix(".log")
    write_bytes(log, "".join(logs).encode())
    raise failure_of(machine.runtime, f"{model.name}.onnx", logs, f"The whole log is {log}.")


def find(plan: Plan, model: PlannedModel, machine: Machine, engine: Path | None) -> Found:
    """An engine is built if it is missing. A graph that was changed is run as it now is."""
    if not machine.builds_engines:
        if edited := _edited_graph(plan, model):
            return Found(ModelFile(edited, **model.loading), None)
        plan.read(model.for_onnxruntime)
        return Found(ModelFile(plan.path(model.for_onnxruntime), **model.loading), AS_MADE)
    if engine is None:
        engine = plan.folder / f"{model.name}.engine"
        if not engine.exists():
            _build(plan, model, machine, engine)
    return Found(ModelFile(engine, **model.loading), _variant_behind(plan, model, engine))


def unknown_origin(found: Found) -> str:
    path = found.file.path
    if path.suffix == ".onnx":
        return f"{path.name} is not the graph that was exported. {COPY_AGAIN}"
    return (
        f"nothing shows that {path.name} was built from this folder's graph, by its own "
        f"{BUILD_SCRIPT} or check.py. Delete it, and check.py builds it again."
    )
