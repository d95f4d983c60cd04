"""The devices that `device=` chooses among."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str | None = None  # what the tables call it


@dataclass(frozen=True, kw_only=True)
class LocalDevice(Device):
    """The machine that holds the project."""


@dataclass(frozen=True, kw_only=True)
class SshDevice(Device):
    host: str
    python: str = "python3"
