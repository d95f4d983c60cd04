"""The devices that `device=` chooses among."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt, MinLen

Text = Annotated[str, MinLen(1)]


@dataclass(frozen=True, kw_only=True)
class Device:
    name: Text | None = None  # what the tables call it


@dataclass(frozen=True, kw_only=True)
class LocalDevice(Device):
    """The machine that holds the project."""


@dataclass(frozen=True, kw_only=True)
class SshDevice(Device):
    host: Text
    python: Text = "python3"
    folder: Text = "~/.cache/narrowgauge-device"
    most_gb: Annotated[float, Gt(0)] = 20.0

    def launcher(self) -> list[str]:
        """The program that is given a shell command for the device, as its last argument."""
        options = [
            "BatchMode=yes",  # so that it fails where it would ask
            "ConnectTimeout=15",
            "ServerAliveInterval=10",
            "ServerAliveCountMax=3",
            "RemoteCommand=none",
        ]
        return ["ssh", "-T", *(f"-o{option}" for option in options), "--", self.host]
