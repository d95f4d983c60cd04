"""A change of settings that is suggested to the user, and never made."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Advice:
    reason: str
    settings: Mapping[str, str] = field(default_factory=dict)  # the values in Hydra's syntax

    def typed(self) -> str:
        """The settings as `init` and `quantize` take them."""
        return shlex.join(f"{key}={value}" for key, value in self.settings.items())

    def experiment(self) -> str:
        """The command that tries them. With `++`, params.yaml may have the key or not."""
        flags = (("-S", f"++{key}={value}") for key, value in self.settings.items())
        return shlex.join(["dvc", "exp", "run", *(word for flag in flags for word in flag)])

    def sentence(self) -> str:
        return f"{self.reason} Nothing was changed. Try: {self.typed()}"
