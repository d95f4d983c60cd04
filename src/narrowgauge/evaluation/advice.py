"""A change of settings or a command that is suggested to the user, and never made or run."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Advice:
    reason: str
    settings: Mapping[str, str] = field(default_factory=dict)  # the values in Hydra's syntax
    removed: tuple[str, ...] = ()  # the keys that must go with that change
    instead: str = ""  # a command, where no setting is to change

    def typed(self) -> str:
        """The settings as `init` and `quantize` take them."""
        return shlex.join(f"{key}={value}" for key, value in self.settings.items())

    def command(self) -> str:
        """What to paste, if anything. With `++`, params.yaml may have the key or not."""
        if not self.settings:
            return self.instead
        changes = [f"++{key}={value}" for key, value in self.settings.items()]
        # `~` refuses a key that params.yaml lacks, so each is set first.
        changes += [change for key in self.removed for change in (f"++{key}=0", f"~{key}")]
        return shlex.join(["dvc", "exp", "run", *(w for each in changes for w in ("-S", each))])

    def sentence(self) -> str:
        return f"{self.reason} Nothing was changed. Try: {self.typed()}"
