"""The settings by which a stage finds its backend and its device."""

from dataclasses import dataclass

from narrowgauge.backends.backend import Backend
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.configuration import paths
from narrowgauge.devices.device import SshDevice
from narrowgauge.devices.site import Site
from narrowgauge.pipeline.settings.settings_file import Target
from narrowgauge.runner.machine import Machine


@dataclass(frozen=True, kw_only=True)
class SiteSettings:
    """A stage that runs models has none of these unless there is a device to run them on."""

    backend: Target[Backend] | None = None
    device: Target[SshDevice] | None = None  # only a remote one
    builder: str | None = None  # how a local backend described itself to `configure`

    def site(self) -> Site | None:
        if self.backend is None:
            return None
        backend = self.backend.make()
        if self.device is None and backend.describe() != self.builder:
            paths.MEMO.unlink(missing_ok=True)
            raise NarrowgaugeError(
                f"The project was configured for {self.builder}, and this machine has "
                f"{backend.describe()}. Run `dvc repro` again."
            )
        remote = self.device.make() if self.device else None
        return Site(backend, remote, paths.user_root() / paths.SCRATCH)


def require_same_runtime(earlier: str, machine: Machine) -> None:
    """`configure` does not reach a remote device, and so cannot see that it has changed."""
    if earlier != machine.runtime:
        raise NarrowgaugeError(
            f"The device had {earlier} for the earlier stages, and now has {machine.runtime}. Run "
            "`dvc repro --force --single-item build evaluate measure`, and then `dvc repro`."
        )
