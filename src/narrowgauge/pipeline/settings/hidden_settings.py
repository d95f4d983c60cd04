"""Secrets stay out of the stages' files, which `dvc push` uploads. Stages look them up again."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.secrets import without_secrets
from narrowgauge.configuration import paths
from narrowgauge.pipeline.settings.settings_file import Target, targets_of

# Many rounds, since a password could be found from a quick hash by guessing.
_ROUNDS = 200_000


def _slow_hash(value: object) -> str:
    return hashlib.pbkdf2_hmac("sha256", json.dumps(value).encode(), b"narrowgauge", _ROUNDS).hex()


def _hidden(target: Target[Any]) -> Target[Any]:
    shown = without_secrets(target.settings)
    keys = [key for key in shown if json.dumps(shown[key]) != json.dumps(target.settings[key])]
    # A checksum pins our own downloads, so a new token reruns nothing. A user's class has none.
    hashes = {key: "" if target.is_built_in else _slow_hash(target.settings[key]) for key in keys}
    return Target(target.section, shown, hashes)


def with_secrets_hidden(settings: Any) -> Any:
    return replace(settings, **{name: _hidden(each) for name, each in targets_of(settings).items()})


def with_secrets_restored(settings: Any) -> Any:
    hiding = {name: each for name, each in targets_of(settings).items() if each.hidden}
    if not hiding:
        return settings
    # Imported late, since few stages need Hydra.
    from narrowgauge.configuration.compose import compose
    from narrowgauge.configuration.params import read_params

    sections = compose(paths.CONF, read_params(paths.PARAMS), paths.user_root()).sections
    restored = {}
    for name, target in hiding.items():
        secrets = {key: sections[target.section].settings.get(key) for key in target.hidden}
        restored[name] = Target[Any](target.section, target.settings | secrets)
        if _hidden(restored[name]) != target:
            raise NarrowgaugeError(
                f"The settings of {target.section} have changed since `configure` ran. Run "
                "`dvc repro`."
            )
    return replace(settings, **restored)
