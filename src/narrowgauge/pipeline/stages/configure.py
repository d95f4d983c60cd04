"""The stage that writes each other stage's settings into `artifacts/config`.

It runs on every `dvc repro`, so it imports nothing heavy until something has changed.
"""

import platform
import re
import sys
from pathlib import Path
from typing import Any

from narrowgauge.backends.host_signs import host_signs
from narrowgauge.common.files import replacing_folder, write_json
from narrowgauge.configuration import paths
from narrowgauge.pipeline.freshness.memo import Memo

# An interpolation such as ${oc.env:NAME}, whose value can change while no file does.
_RESOLVER = re.compile(rb"\$\{[^}]*:")


def memo_key() -> list[str]:
    """What the stages' files follow from, beside other files. A script's own folder is left out."""
    return [platform.node(), str(Path.cwd()), str(paths.user_root()), *host_signs(), *sys.path[1:]]


def _resolved(memo: Memo, key: list[str]) -> dict[str, Any]:
    from narrowgauge.configuration import credentials
    from narrowgauge.configuration.conf_folder import yaml_files
    from narrowgauge.configuration.template import require_upgraded
    from narrowgauge.pipeline.settings.resolve import resolve_project

    require_upgraded()
    memo.watch([paths.user_root() / credentials.CREDENTIALS])
    # Installing or upgrading a package changes the folder that it lies in.
    memo.watch(Path(folder) for folder in sys.path if Path(folder) != Path.cwd())
    files = resolve_project(memo)
    credentials.refuse_credentials_in_an_experiment()
    written = (path.read_bytes() for path in (paths.PARAMS, *yaml_files(paths.CONF)))
    memo.store(paths.MEMO, None if any(map(_RESOLVER.search, written)) else key, files)
    return files


def run() -> None:
    key = memo_key()
    memo = Memo(paths.user_root() / paths.MEMO)
    files = memo.recall(key) or _resolved(memo, key)
    with replacing_folder(paths.CONFIG) as folder:
        for name, resolved in files.items():
            write_json(folder / f"{name}.json", resolved)
