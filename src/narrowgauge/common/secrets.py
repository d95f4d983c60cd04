"""Keeping credentials out of logs, reports and the files that DVC caches."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

HIDDEN = "(hidden)"
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://[^\s'\"]+", re.IGNORECASE)
# The user `git` is how every forge is reached by SSH.
_LOGIN_OR_QUERY = re.compile(r"(?<=://)(?!git@)[^/]*@|\?.*?(?=[:,.)]?$)")
_SECRET_NAME = re.compile(
    r"(^|[^a-z])(token|secret|passw(or)?d|credentials?|auth|signature|(api)?key)$", re.IGNORECASE
)
# A shorter value would also match ordinary words and numbers.
_SHORTEST = 6
_RANDOM_LOOKING = re.compile(r"[\w+=.-]{20,}")
# The values of the environment's secrets that the settings use, each with its variable's name.
_known: dict[str, str] = {}


def hide_variables(names: Iterable[str], resolved_settings: str) -> None:
    """From now on, show those of these environment variables that may be secret by name only."""
    urls = _URL.findall(resolved_settings)
    for name in names:
        value = os.environ.get(name, "")
        is_in_url = any(value in url for url in urls)
        is_secret = is_in_url or _SECRET_NAME.search(name) or _RANDOM_LOOKING.fullmatch(value)
        if is_secret and len(value) >= _SHORTEST:
            _known[value] = name


def without_secrets(value: Any, key: str = "") -> Any:
    """A text or a setting without the login and query of any URL, and without known secrets."""
    if isinstance(value, Mapping):
        return {name: without_secrets(item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(item, key) for item in value]
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(key):
        return HIDDEN
    value = _URL.sub(lambda url: _LOGIN_OR_QUERY.sub("", url[0]), value)
    for secret in sorted(_known, key=len, reverse=True):
        value = value.replace(secret, f"${{{_known[secret]}}}")
    return value
