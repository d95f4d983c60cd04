"""The points of a sweep, each checked and named before any runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml.scalarstring import SingleQuotedScalarString

from narrowgauge.commands import git
from narrowgauge.commands.sweep.grid import expand
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import read_text
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.common.secrets import refuse_secrets
from narrowgauge.configuration import paths
from narrowgauge.configuration.compose import compose
from narrowgauge.configuration.overrides import apply_overrides
from narrowgauge.configuration.params import document_text, load_document, read_params
from narrowgauge.configuration.schema import Settings
from narrowgauge.pipeline.freshness.fingerprints import content_hash
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.settings.resolve import stage_files
from narrowgauge.pipeline.table import STAGES, settings_behind, settings_files


@dataclass(frozen=True)
class Point:
    name: str  # changes with anything that the result rests on, so a known name is a finished point
    varied: dict[str, str]
    params: str
    work: frozenset[str]  # a hash for each piece of costly work, which other points may share
    metrics: frozenset[str]  # the names of those that its task may have
    sources: str  # a hash of the user's files and the code, as they were when it was named


def sources_hash(files: Mapping[str, Settings]) -> str:
    """Of the stages' files, the part that is the same on every machine."""
    names = [stage.settings_name(item) for stage, item in settings_files()]
    return content_hash([(files[name]["files"], files[name]["code"]["source"]) for name in names])


def slug(words: Sequence[str], identity: object) -> str:
    """A name that git, DVC, a shell and a file system all take."""
    readable = "-".join(re.findall("[A-Za-z0-9]+", " ".join(words)))[:48].rstrip("-")
    return f"{readable or 'point'}-{content_hash(identity)[:8]}"


def _edited(text: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """`params.yaml` with its comments kept, since `dvc exp apply` makes it the user's."""

    def quoted(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: quoted(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(quoted, value))
        return SingleQuotedScalarString(value) if isinstance(value, str) else value

    def update(document: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        for key in old.keys() - new.keys():
            del document[key]
        for key, value in new.items():
            if isinstance(value, dict) and isinstance(old.get(key), dict):
                update(document[key], old[key], value)
            elif key not in old or repr(old[key]) != repr(value):
                document[key] = quoted(value)

    document = load_document(text)
    update(document, before, after)
    return document_text(document, like=text)


def _costly_work(files: Mapping[str, Settings]) -> frozenset[str]:
    work = set()
    for stage in (each for each in STAGES.values() if each.is_costly):
        # Of the precisions only the reference counts, since it is what all the points share.
        items = (REFERENCE,) if stage.items_key else stage.items or (None,)
        for item in items:
            names = sorted(settings_behind(stage, item))
            work.add(content_hash([files[name] for name in names]))
    return frozenset(work)


def checked_points(overrides: Sequence[str], *, on_this_host: bool) -> list[Point]:
    grid = expand(overrides)
    memo = Memo(paths.MEMO)
    points = []
    varied_keys = [key for key in grid[0] if len({each[key] for each in grid}) > 1] or grid[0]
    text = read_text(paths.PARAMS)
    base = read_params(paths.PARAMS)
    pipeline = memo.digest(paths.PIPELINE)
    start = git.commit_of("HEAD")
    for values in grid:
        refuse_secrets(values, f"each point's {paths.PARAMS}")
        varied = {key: values[key].strip("'\"") for key in varied_keys}
        try:
            params = apply_overrides(paths.CONF, base, [f"{k}={v}" for k, v in values.items()])
            configuration = compose(paths.CONF, params, Path())
            files = stage_files(configuration, memo, on_this_host=on_this_host)
        except NarrowgaugeError as error:
            typed = " ".join(f"{key}={value}" for key, value in varied.items())
            raise NarrowgaugeError(f"At {typed}: {error}\nNo point was run.") from error
        name = slug([Path(value).name for value in varied.values()], [files, pipeline, start])
        metrics = frozenset(each.name for each in configuration.sections["task"].target.metrics)
        edited = _edited(text, base, params)
        points.append(
            Point(name, varied, edited, _costly_work(files), metrics, sources_hash(files))
        )
    memo.store(paths.MEMO)  # so that no point hashes the same images again
    return points
