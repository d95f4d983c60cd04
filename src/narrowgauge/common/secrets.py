"""Recognising credentials, to keep them out of the output, git and the files that DVC caches."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from narrowgauge.common.errors import NarrowgaugeError

HIDDEN = "(hidden)"
# A password may hold an unescaped / or @, and a port is no password. A Path keeps one slash of two.
_LOGIN = re.compile(
    r"\b(?P<start>(?P<scheme>[a-z][a-z0-9+.-]{1,20})://?)"
    r"(?P<login>(?:[^\s/:\"\[]*:(?!\d*/)[^\s@\"]*@(?:[^\s/?\"]*@)?)|[^\s/?\"]+@)",
    re.IGNORECASE,
)
# HTTP libraries also quote an address without its host.
_QUERY = re.compile(
    r"(?P<start>/[^\s/?'\"]*)\?(?P<query>[^\s'\"`]+)(?:(?<=\(hidden\))|(?<![:,.)\]\\]))"
)
_PUBLIC_PARAMETER = re.compile(
    r"(alt|confirm|dl|download|export|file(name)?|format|id|path|raw|ref|revision|version)=[^?;#]*"
    r"|[\w.-]+=\$\{oc\.env:\w+\}"
    r"|[\w.-]{,11}"  # as in a file's name
)
_ISSUED_TOKEN = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[opsu]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
)
_SECRET_NAME = re.compile(
    r"((^|[^a-z])(auth|sig|pass|key)|token|secret|passw(or)?d|credentials?|signature|apikey)$",
    re.IGNORECASE,
)
# No secrets, as in `label_key=labels`, `model.inputs.mask_token=zeros` or `auth=basic`.
_ONLY_NAMED_SO = re.compile(
    r"(?!.*(api|access|secret|private|licen[cs]e)).*_key=[a-z_]*|model\.inputs\..*"
    r"|.*=(true|false|null|\?\?\?|basic|custom|digest)"
)
_INTERPOLATION = re.compile(r"\$\{[^}]*\}")
_RANDOM_LOOKING = re.compile(r"[\w+=.-]{20,}")
# A shorter value would also match ordinary words and numbers.
_SHORTEST = 6
_WORD_NUMBER_OR_PATH = re.compile(r"[A-Za-z]{1,11}|[\d.]+|(/[a-z0-9_.-]+){2,}")
# The secrets that this process has met, each with what is shown in its place.
_known: dict[str, str] = {}


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text in some settings, with its key as the command line gives it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str):
        yield key, value


def _is_public(login: re.Match[str]) -> bool:
    """Over HTTP a user's name alone is often a token. Elsewhere, as with SSH, it is only a name."""
    is_name = ":" not in login["login"] and "http" not in login["scheme"].lower()
    return is_name or bool(re.fullmatch(r"([\w.-]{,19}:)?\$\{oc\.env:\w+\}@", login["login"]))


def _secrets_in(text: str, key: str) -> list[str]:
    text = _INTERPOLATION.sub("${}", text)
    is_named_so = _SECRET_NAME.search(key) and not _ONLY_NAMED_SO.fullmatch(f"{key}={text}")
    found = [text] if is_named_so else []
    found += [token[0] for token in _ISSUED_TOKEN.finditer(text)]
    for login in _LOGIN.finditer(text):
        user, _, password = login["login"].removesuffix("@").partition(":")
        if not _is_public(login):
            found += [password or user, *_RANDOM_LOOKING.findall(user)]
    for query in _QUERY.finditer(text):
        for parameter in query["query"].split("&"):
            name, _, value = parameter.partition("=")
            is_long = len(value or name) >= 2 * _SHORTEST
            if _SECRET_NAME.search(name) or (is_long and not _PUBLIC_PARAMETER.match(parameter)):
                found.append(value or name)
    return [secret for secret in found if secret and "${}" not in secret]


def _hide(secret: str, shown: str) -> None:
    for form in (secret, unquote(secret), quote(secret, safe="")):
        if len(form) >= _SHORTEST:
            _known.setdefault(form, shown)


def hide_variables(names: Iterable[str], settings: Any) -> None:
    """From now on, hide the secrets of the environment and of these settings wherever they appear.

    `names` are the environment variables that the settings use.
    """
    texts = list(_texts(settings))
    urls = " ".join(re.findall(r"[\w+.-]+://\S+", " ".join(text for _, text in texts)))
    used = set(names)
    for name, value in os.environ.items():
        is_named_so = bool(_SECRET_NAME.search(name))
        if name in used:
            is_secret = is_named_so or value in urls or bool(_RANDOM_LOOKING.fullmatch(value))
        else:
            is_secret = is_named_so and not _WORD_NUMBER_OR_PATH.fullmatch(value)
        if is_secret:
            _hide(value, f"${{{name}}}")
    for key, text in texts:
        for secret in _secrets_in(text, key):
            if secret == text or not _WORD_NUMBER_OR_PATH.fullmatch(secret):
                _hide(secret, HIDDEN)


def _public_part(address: re.Match[str]) -> str:
    is_public = all(map(_PUBLIC_PARAMETER.fullmatch, address["query"].split("&")))
    return address[0] if is_public else address["start"]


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
    for secret in sorted(_known, key=len, reverse=True):
        value = value.replace(secret, _known[secret])
    value = _LOGIN.sub(lambda login: login[0] if _is_public(login) else login["start"], value)
    return _ISSUED_TOKEN.sub(HIDDEN, _QUERY.sub(_public_part, value))


def holds_secret(text: str, key: str = "") -> bool:
    """Whether a credential is written out in a setting, where a variable should stand for it."""
    return bool(_secrets_in(text, key)) or any(secret in text for secret in _known)


def refuse_secrets(settings: Mapping[str, Any], file: object) -> None:
    """Refuse settings, with their variables unresolved, that `file` would bring into git."""
    for key, text in _texts(settings):
        if holds_secret(text, key):
            raise NarrowgaugeError(
                f"{key} holds a credential, and {file} would be committed. Put that part in an "
                "environment variable, and write ${oc.env:NAME} in its place. For a DVC remote, "
                "use `dvc remote modify --local`."
            )
