"""The file that stands for each model of an exported folder, and what it is known to come from."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..building import BuildJob, build
from ..files import bytes_hash, digest, write_bytes
from ..library import logged_failure
from ..machine import Machine, ModelFile
from ..measurement import AS_MADE, VARIANTS, variants_to_try
from .plan import BUILD_SCRIPT, COPY_AGAIN, PLAN, CheckPlan, DamagedFolderError, PlannedModel


@dataclass(frozen=True)
class Found:
    file: ModelFile
    variant: str | None  # `None` if nothing shows that it comes from the exported graph


def _note_of(engine: Path) -> Path:
    """Its lines are `sha256sum`'s, for the graph, the engine, and the file that had the flags."""
    return engine.with_name(f"{engine.name}.sha256")


def _variant_behind(plan: CheckPlan, model: PlannedModel, engine: Path) -> str | None:
    note = _note_of(engine)
    hashes = set(note.read_text().split()) if note.is_file() else set()
    recipes = {plan.build_script, digest(plan.folder / PLAN)}
    if digest(engine) not in hashes or not hashes & recipes:
        return None
    return next((name for name, each in model.variants.items() if each["graph"] in hashes), None)


def _edited_graph(plan: CheckPlan, model: PlannedModel) -> Path | None:
    path = plan.folder / f"{model.name}.onnx"
    if not path.is_file():
        raise DamagedFolderError(f"{path} is missing. {COPY_AGAIN}")
    return None if digest(path) == model.exported else path


def _build(plan: CheckPlan, model: PlannedModel, machine: Machine, engine: Path) -> None:
    edited = _edited_graph(plan, model)
    log: list[str] = []
    has_halves = model.has_fp16_scales
    for variant in variants_to_try(machine.library, machine.version, has_fp16_scales=has_halves):
        print(f"building {engine.name} (graph: {VARIANTS[variant]})", flush=True)
        attempt = model.variants[variant]
        graph = edited.read_bytes() if edited else plan.read(attempt["graph"])
        outcome = build(machine, graph, BuildJob(**attempt["job"]), plan.folder / PLAN.parent)
        log += outcome.log.splitlines()
        if outcome.plan is not None:
            note = (
                f"{bytes_hash(graph)}  {plan.files[attempt['graph']]}\n"
                f"{bytes_hash(outcome.plan)}  {engine.name}\n"
                f"{digest(plan.folder / PLAN)}  {PLAN}\n"
            )
            write_bytes(_note_of(engine), note.encode())
            write_bytes(engine, outcome.plan)
            return
    kept_log = engine.with_suffix(".log")
    write_bytes(kept_log, "\n".join(log).encode())
    what = f"{machine.runtime} could not build {model.name}.onnx."
    raise logged_failure(what, log, f"The whole log is {kept_log}.")


def find(plan: CheckPlan, model: PlannedModel, machine: Machine, engine: Path | None) -> Found:
    """An engine is built if it is missing. A graph that was changed is run as it now is."""
    if not machine.builds_engines:
        if edited := _edited_graph(plan, model):
            return Found(ModelFile(edited, **model.loading), None)
        plan.read(model.for_onnxruntime)
        return Found(ModelFile(plan.path(model.for_onnxruntime), **model.loading), AS_MADE)
    engine = engine or plan.folder / f"{model.name}.engine"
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
