"""Running a stage so that its outputs are those of the inputs that DVC files them under."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any, get_type_hints

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import remove_partial_files
from narrowgauge.common.secrets import without_secrets
from narrowgauge.configuration import paths
from narrowgauge.pipeline.freshness.memo import Memo
from narrowgauge.pipeline.freshness.sources import source_fingerprints
from narrowgauge.pipeline.freshness.stamps import Stamp, hashes_of
from narrowgauge.pipeline.settings.hidden_settings import with_secrets_restored
from narrowgauge.pipeline.settings.settings_file import read_settings
from narrowgauge.pipeline.table import Stage
from narrowgauge.runner.sessions import use_operator_libraries

# They end up in git and in a pull request's comment, and one may list thousands of files.
_LONGEST_WARNING = 1000


@contextmanager
def _gathering_warnings() -> Iterator[list[logging.LogRecord]]:
    handler = BufferingHandler(capacity=sys.maxsize)
    handler.setLevel(logging.WARNING)
    logger = logging.getLogger("narrowgauge")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _require_configured_sources(
    stage: Stage, item: str | None, settings: Any, configured: dict[str, Any], memo: Memo
) -> None:
    present = source_fingerprints(
        stage, item if stage.has_settings_by_item else None, settings, memo
    )
    changed = [
        f"the files of the {section}"
        for section, fingerprint in present["files"].items()
        if fingerprint != configured.get("files", {}).get(section)
    ]
    if present["code"] != configured.get("code"):
        changed.append("its code or libraries")
    if changed:
        paths.MEMO.unlink(missing_ok=True)  # in case it is the memo that missed the change
        raise NarrowgaugeError(
            f"{stage.address(item)} did not run, since {' and '.join(changed)} have changed after "
            "`configure` ran. Run `dvc repro`."
        )


def _require_untouched(name: str, *memos: Memo) -> None:
    # A folder that holds the project changes as the stage itself writes.
    here = paths.user_root().resolve()
    written = (path for memo in memos for path in memo.written_since())
    if changed := next((path for path in written if not here.is_relative_to(path.resolve())), None):
        raise NarrowgaugeError(
            f"{changed} changed while {name} ran, so its result is not kept. Run `dvc repro` again."
        )


def run_checked(stage: Stage, item: str | None, run: Callable[..., None]) -> None:
    stamp = stage.stamp_path(item)
    stamp.unlink(missing_ok=True)
    for output in (*stage.outputs(item), stamp):
        remove_partial_files(output)
    artifacts = Memo(paths.ARTIFACT_HASHES)
    read = hashes_of(stage.inputs(item), artifacts)
    settings = read_settings(stage.settings_path(item), get_type_hints(run)["settings"])
    settings = with_secrets_restored(settings)
    sources = Memo(paths.MEMO if paths.MEMO.is_file() else paths.user_root() / paths.MEMO)
    configured = json.loads(stage.settings_path(item).read_bytes())
    _require_configured_sources(stage, item, settings, configured, sources)
    use_operator_libraries(paths.user_root() / each for each in configured["library_paths"])
    with _gathering_warnings() as records:
        run(settings, *([item] if item else []))
    _require_untouched(stage.address(item), sources, artifacts)
    if stage.has_stamp:
        warnings = [without_secrets(each.getMessage())[:_LONGEST_WARNING] for each in records]
        Stamp(read, hashes_of(stage.outputs(item), artifacts), warnings).save(stamp)
        artifacts.store(paths.ARTIFACT_HASHES)
