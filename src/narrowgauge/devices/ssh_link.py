"""The runner on a remote device. Each method is a call to `runner/server.py`."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pydantic

from narrowgauge.backends.link import Link
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.common.progress import progress
from narrowgauge.devices.connection import Connection, connected
from narrowgauge.devices.device import SshDevice
from narrowgauge.runner.building import BuildJob, BuildOutcome
from narrowgauge.runner.files import bytes_hash, digest
from narrowgauge.runner.frames import file_in
from narrowgauge.runner.machine import ONNX_RUNTIME, Machine, ModelFile
from narrowgauge.runner.readings.reading import Arrays, Reading
from narrowgauge.runner.sessions import operator_libraries
from narrowgauge.runner.timing import Timing

_MANY_CHUNKS = 50
# The runner gives up on a build by itself, unless TensorRT has stopped its every thread.
_GRACE_SECONDS = 300


class SshLink(Link):
    def __init__(
        self, device: SshDevice, connection: Connection, library: str, plugins: Sequence[str]
    ) -> None:
        self._host = device.host
        self._connection = connection
        self._offered: dict[str, Callable[[], bytes]] = {}
        most_bytes = round(device.most_gb * 1e9)
        libraries = {
            "plugins": [self._offer(p) if p.is_file() else str(p) for p in map(Path, plugins)],
            "stand_ins": [self._offer(p) for p in operator_libraries() if library == ONNX_RUNTIME],
        }
        store = {"folder": device.folder, "most_bytes": most_bytes}
        found = self._result("start", library=library, **store, **libraries)
        self.machine = pydantic.TypeAdapter(Machine).validate_python(found)

    def _result(self, method: str, **arguments: object) -> Any:
        return self._connection.call(method, self._offered, **arguments)

    def _offer(self, path: Path) -> str:
        name = digest(path)
        self._offered[name] = path.read_bytes
        return name

    def _offer_file(self, file: ModelFile) -> dict[str, Any]:
        return {**asdict(file), "path": self._offer(file.path)}

    def _offer_chunks(self, samples: SampleChunks, parts: Sequence[Sequence[int]]) -> list[str]:
        """Each is made once for its hash, and again if the device lacks it."""
        names = []
        is_quick = len(parts) < _MANY_CHUNKS
        with progress("hashing samples", sum(map(len, parts)), quiet=is_quick) as advance:
            for rows in parts:
                names.append(bytes_hash(samples.packed(rows)))
                self._offered[names[-1]] = partial(samples.packed, rows)
                advance(len(rows))
        return names

    def build(self, graph: bytes, job: BuildJob) -> BuildOutcome:
        name = bytes_hash(graph)
        seconds = job.build_minutes and 60 * job.build_minutes + _GRACE_SECONDS
        late = (
            f"{self._host} has stopped answering during a build. Lower "
            "backend.optimisation_level, or raise backend.build_minutes."
        )
        with self._connection.within(seconds, late):
            replies = self._connection.replies(
                "build", {name: lambda: graph}, graph=name, job=asdict(job)
            )
            *engines, (last, _) = replies
        return BuildOutcome(file_in(engines[0]) if engines else None, last["result"])

    def node_precisions(self, file: ModelFile) -> dict[str, str]:
        return dict(self._result("node_precisions", file=self._offer_file(file)))

    def run(
        self, file: ModelFile, samples: SampleChunks, reading: Reading
    ) -> Generator[tuple[int, Arrays], None, None]:
        replies = self._connection.replies(
            "run",
            self._offered,
            file=self._offer_file(file),
            chunks=self._offer_chunks(samples, samples.parts),
            reading=reading.to_json(),
        )
        return ((header["count"], kept) for header, kept in replies if header["kind"] == "part")

    def time(self, files: Mapping[str, ModelFile], samples: SampleChunks) -> dict[str, Timing]:
        (chunk,) = self._offer_chunks(samples, samples.parts[:1])
        described = {name: self._offer_file(file) for name, file in files.items()}
        found = self._result("time", files=described, chunk=chunk)
        return pydantic.TypeAdapter(dict[str, Timing]).validate_python(found)


@contextmanager
def ssh_link(device: SshDevice, library: str, plugins: Sequence[str] = ()) -> Iterator[Link]:
    """The device is this link's alone for as long as it is open."""
    with connected(device) as connection:
        yield SshLink(device, connection, library, plugins)


def remote_inventory(device: SshDevice) -> dict[str, str]:
    with connected(device) as connection:
        return dict(connection.call("inventory", {}))
