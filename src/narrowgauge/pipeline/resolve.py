"""The configuration, cut into one file per stage, of all that it depends on and no more."""

import logging
from dataclasses import asdict
from importlib import metadata

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import Configuration, compose, read_params
from narrowgauge.pipeline.fingerprints import code_fingerprint, files_fingerprint
from narrowgauge.pipeline.memo import Memo
from narrowgauge.configuration.provenance import flat_settings, model_name, params_hash
from narrowgauge.pipeline.runner import stage_module
from narrowgauge.configuration.schema import Settings
from narrowgauge.report import TEMPLATES
from narrowgauge.common.setting_types import SPLITS

log = logging.getLogger(__name__)
# The keys of the report's file that change how figures are shown or judged, and no figure.
PRESENTATION = ("limits", "settings", "templates", "thumbnails")


def stage_files(
    configuration: Configuration, memo: Memo, *, on_this_host: bool = True
) -> dict[str, Settings]:
    dataset, model, recipe, method, backend, decode = (
        configuration.sections[name]
        for name in ("dataset", "model", "preprocess", "calibration", "backend", "decode")
    )

    def stage(name: str, *sections: str, **values: object) -> Settings:
        used = {section: configuration.sections[section] for section in sections}
        classes = [type(section.target) for section in used.values()]
        code = code_fingerprint(stage_module(name), classes, memo)
        return {**{key: section.settings for key, section in used.items()}, **values, "code": code}

    data = dict.fromkeys(SPLITS, "")
    for split in dataset.target.splits():
        data[split] = files_fingerprint(dataset.target.local_files(split), memo)
    weights = files_fingerprint(model.target.local_files(), memo)
    builder = backend.target.describe() if on_this_host else None
    report = configuration.sections["report"].shared
    task = {
        "output": model.shared.output,
        "detection": asdict(configuration.sections["detection"].shared),
    }
    evaluate = stage("evaluate", **task)
    if on_this_host and backend.target.runs_engines():
        evaluate = stage("evaluate", "backend", **task, builder=builder)
    options = asdict(method.shared)
    draw = {key: options.pop(key) for key in ("samples", "seed")}
    scores = {"output": model.shared.output, "label_offset": model.shared.label_offset}
    files = {
        "fetch_dataset": stage("fetch_dataset", "dataset", data=data),
        "fetch_model": stage("fetch_model", "model", data=weights),
        "import_model": stage("import_model", "model", request=asdict(recipe.target.request())),
        "calibrate": stage("calibrate"),
        "quantize": stage(
            "quantize",
            "calibration",
            options=options,
            tuned_for=configuration.tuned_for,
            data=files_fingerprint(method.target.local_files(), memo),
            scores=scores if method.shared.has_budget else None,
        ),
        "rank_layers": stage(
            "rank_layers",
            samples=report.ranking_samples,
            **{key: options[key] for key in ("float_type", "exclude", "exclude_types")},
        ),
        "convert": stage("convert"),
        "build": stage("build", "backend", builder=builder),
        "evaluate": evaluate,
    }
    for split, other in zip(SPLITS, reversed(SPLITS), strict=True):
        files[f"decode_{split}"] = stage(
            "decode",
            "dataset",
            "preprocess",
            dataset={k: v for k, v in dataset.settings.items() if not k.startswith(other)},
            draw=draw if split == "calibration" else None,
            skip_unreadable=dataset.shared.skip_unreadable,
            **asdict(decode.shared),
        )
    versions = {name: v for each in files.values() for name, v in each["code"].items()}
    del versions["source"]
    settings = flat_settings(configuration)
    build = backend.target if isinstance(backend.target, BuildSettings) else BuildSettings()
    files["report"] = stage(
        "report",
        precisions=configuration.precisions,
        tuned_for=configuration.tuned_for,
        batch=build.opt_batch,
        label_offset=model.shared.label_offset,
        limits=asdict(configuration.sections["compare"].shared),
        thumbnails=report.thumbnails,
        templates=files_fingerprint(sorted(TEMPLATES.iterdir()), memo),
        settings=settings,
        model_name=model_name(settings),
        params_hash=params_hash(configuration.params),
        versions={"narrowgauge": metadata.version("narrowgauge"), **dict(sorted(versions.items()))},
    )
    return files


def plan(memo: Memo) -> dict[str, Settings]:
    """Resolve the project in the current folder. `memo` records all that the result rests on."""
    memo.watch([paths.PARAMS, paths.CONF, *paths.CONF.rglob("*")])
    code_fingerprint(stage_module("configure"), [], memo)
    params = read_params(paths.PARAMS)
    try:
        configuration = compose(paths.CONF, params, paths.user_root())
    except NarrowgaugeError as error:
        raise NarrowgaugeError(f"{paths.PARAMS}: {error}") from error
    files = stage_files(configuration, memo)
    log.info("recipe: %s", configuration.choices["preprocess"])
    log.info("tuned for: %s", configuration.tuned_for)
    log.info("backend: %s", configuration.sections["backend"].target.explain())
    return files
