"""The first code that runs on a remote device. It imports the runner from standard input.

It is sent as text, and must get as far as its message on a Python that is too old.
"""

import importlib.abc
import importlib.util
import json
import sys
import zlib

PACKAGE = "narrowgauge_runner"


class SentModules(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Modules by their paths, such as `narrowgauge_runner/server.py`. Nothing is on the disk."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def get_filename(self, name: "str | None" = None) -> str:
        stem = str(name).replace(".", "/")
        return stem + ".py" if stem + ".py" in self.sources else stem + "/__init__.py"

    def get_data(self, path: str) -> bytes:
        return self.sources[path].encode()

    def find_spec(self, name: str, *_: object) -> "importlib.machinery.ModuleSpec | None":
        is_sent = self.get_filename(name) in self.sources
        return importlib.util.spec_from_loader(name, self) if is_sent else None


def main() -> None:
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit("This is Python " + sys.version.split()[0] + ".")
    # Without the home folder, where a folder named tensorrt may lie.
    sys.path[:] = filter(None, sys.path)
    requests = sys.stdin.buffer
    sources = json.loads(zlib.decompress(requests.read(int(requests.readline()))))
    sys.meta_path.insert(0, SentModules(sources))
    importlib.import_module(PACKAGE + ".server").serve(requests)


if __name__ == "__main__":
    main()
