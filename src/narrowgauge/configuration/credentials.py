"""Addresses with a credential, which stay in a file that git ignores.

params.yaml has each address without its credential. An interpolation in its place would not do,
since `dvc exp run -S` writes the values of those into params.yaml.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.secrets import HIDDEN, holds_secret, refuse_secrets, without_secrets
from narrowgauge.configuration import paths
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.schema import Settings

CREDENTIALS = Path("credentials.local.yaml")


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def split_credentials(params: Settings) -> tuple[Settings, dict[str, str]]:
    """The settings without the credentials of their addresses, and each such address in full."""
    full: dict[str, str] = {}

    def public(text: str) -> str:
        cut: str = without_secrets(text)
        is_address = "://" in cut and HIDDEN not in cut
        if is_address and holds_secret(text) and full.setdefault(cut, text) == text:
            return cut
        return text

    return _with_texts(params, public), full


def with_credentials(settings: Settings, root: Path) -> Settings:
    """The settings, with each address that the project in `root` has a credential for in full."""
    full = read_params(root / CREDENTIALS) if (root / CREDENTIALS).is_file() else {}
    completed: Settings = _with_texts(settings, lambda text: full.get(text, text))
    return completed


def refuse_credentials_in_an_experiment() -> None:
    """Stop a DVC experiment before it commits a params.yaml that holds a credential."""
    if "DVC_EXP_BASELINE_REV" not in os.environ:
        return
    try:
        refuse_secrets(read_params(paths.PARAMS), paths.PARAMS)
    except NarrowgaugeError as error:
        raise NarrowgaugeError(
            f"This experiment would commit a credential in {paths.PARAMS}, where `dvc exp run -S` "
            "fills in every ${oc.env:NAME}. Take it out again. Then keep it in "
            f"{CREDENTIALS}, name the variable in a file in conf/, or use `narrowgauge sweep`."
        ) from error
