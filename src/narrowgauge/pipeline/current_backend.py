"""The backend, checked against the machine that `configure` saw."""

from narrowgauge.backends.backend import Backend
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.pipeline.settings_file import Target


def current_backend(target: Target[Backend], builder: str | None) -> Backend:
    """The backend, if it still describes itself as `builder`, as it did to `configure`."""
    backend = target.make()
    if backend.describe() != builder:
        paths.MEMO.unlink(missing_ok=True)
        raise NarrowgaugeError(
            f"The project was configured for {builder}, and this machine has "
            f"{backend.describe()}. Run `dvc repro` again."
        )
    return backend
