"""Guarding against a machine that is not the one that `configure` saw."""

from narrowgauge.backends.backend import Backend
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings, instantiate


def current_backend(resolved: Settings) -> Backend:
    backend: Backend = instantiate("backend", resolved["backend"])
    if backend.describe() != resolved["builder"]:
        paths.MEMO.unlink(missing_ok=True)
        raise NarrowgaugeError(
            f"The project was configured for {resolved['builder']}, and this machine has "
            f"{backend.describe()}. Run `dvc repro` again."
        )
    return backend
