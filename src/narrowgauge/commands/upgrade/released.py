"""Telling what a user edited from what an older release wrote, by the hashes in released.json."""

import json
from dataclasses import dataclass
from pathlib import Path

from narrowgauge.pipeline.freshness.fingerprints import content_hash

TABLE = Path(__file__).with_name("released.json")


def short_hash(content: object) -> str | None:
    # YAML has dates, which JSON has not.
    return None if content is None else content_hash(json.dumps(content, default=str))[:12]


@dataclass(frozen=True)
class Released:
    """What projects of one format were given: files by their paths, and the parts of dvc.yaml."""

    hashes: dict[str, str]

    @classmethod
    def of(cls, project_format: int) -> "Released":
        table = json.loads(TABLE.read_bytes())
        given = {name: by_format.get(str(project_format)) for name, by_format in table.items()}
        return cls({name: hashed for name, hashed in given.items() if hashed})

    def gave(self, name: str, content: object) -> bool:
        """Whether the release wrote just this. `None` stands for nothing of that name."""
        return self.hashes.get(name) == short_hash(content)

    def keeps(self, name: str, own: object, new: object) -> bool:
        """Whether the project's own version stays, as it does where ours has not changed."""
        return own is not None and self.gave(name, new)

    def loses(self, name: str, own: object, new: object) -> bool:
        """Whether the user and this release have each changed it, in different ways."""
        return own not in (None, new) and not self.gave(name, own) and not self.gave(name, new)
