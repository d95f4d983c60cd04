"""The runner at the far end of an SSH connection. It answers the calls of `devices/ssh_link.py`.

A call names files by their hashes, and the server asks for those that it lacks.
"""

from __future__ import annotations

import json
import os
import queue
import threading
import traceback
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, Iterator, Mapping, Sequence

from .building import BuildJob, build, timing_cache_name
from .chunks import feed_in
from .errors import FULL_DISK, NarrowgaugeError
from .feeds import Feed
from .files import bytes_hash, json_hash
from .frames import Frame, file_frame, file_in, frames_in, packed
from .lock import sole_use
from .machine import ModelFile, find_machine, inventory, kept_outputs, node_precisions, timings
from .plugins import load_plugins, naming_plugins
from .readings.reading import reading_from_json
from .store import Store

# A login script may print before this line, which the client looks for.
GREETING = b"narrowgauge runner is ready\n"


class Server:
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._replies = replies
        self._received: queue.Queue[Frame] = queue.Queue()
        self._cleanup = ExitStack()
        threading.Thread(target=self._listen, args=[requests], daemon=True).start()

    def _listen(self, requests: IO[bytes]) -> None:
        with suppress(EOFError, OSError):
            for frame in frames_in(requests):
                self._received.put(frame)
        # The client has gone, so not even a build may go on holding the device.
        os._exit(0)

    def _send(self, frame: bytes) -> None:
        self._replies.write(frame)
        self._replies.flush()

    def _ask_for(self, name: str) -> None:
        self._send(packed({"kind": "wanted", "name": name}))

    def _next_file(self, name: str) -> bytes:
        content = file_in(self._received.get())
        if bytes_hash(content) != name:
            raise NarrowgaugeError("A file changed while it was sent. Run the command again.")
        return content

    def _path(self, name: str) -> Path:
        self._store.reserve(name)
        if self._store.get(name) is None:
            self._ask_for(name)
            self._store.put(name, self._next_file(name))
        return self._store.folder / name

    def _model_file(self, described: Mapping[str, Any]) -> ModelFile:
        return ModelFile(**{**described, "path": self._path(described["path"])})

    def _feeds(self, names: Sequence[str]) -> Iterator[Feed]:
        """Each chunk is asked for one turn early, so that it comes while the one before it runs."""
        self._store.reserve(*names)
        is_coming = False
        for place, name in enumerate(names):
            chunk = None if is_coming else self._store.get(name)
            if chunk is None:
                if not is_coming:
                    self._ask_for(name)
                chunk = self._next_file(name)
                self._store.offer(name, chunk)
            is_coming = place + 1 < len(names) and not self._store.has(names[place + 1])
            if is_coming:
                self._ask_for(names[place + 1])
            yield feed_in(chunk)

    def inventory(self) -> dict[str, str]:
        return inventory()

    def start(
        self, library: str, folder: str, most_bytes: int, plugins: list[str], stand_ins: list[str]
    ) -> dict[str, Any]:
        """A library is a hash, or an absolute path on this device."""
        self._machine = find_machine(library)
        self._cleanup.enter_context(
            sole_use(lambda text: self._send(packed({"kind": "notice", "text": text})))
        )
        self._store = Store(Path(folder).expanduser(), most_bytes)
        self._store.reserve(*plugins, *stand_ins)
        paths = [Path(each) if each.startswith("/") else self._path(each) for each in plugins]
        self._machine = naming_plugins(self._machine, paths)
        load_plugins(self._machine, paths, list(map(self._path, stand_ins)))
        return asdict(self._machine)

    def build(self, graph: str, job: dict[str, Any]) -> str:
        """It sends the engine, if there is one, and returns the log."""
        machine, store = self._machine, self._store
        note_name = json_hash([graph, {**job, "build_minutes": None}, machine.runtime]) + ".build"
        note = json.loads(store.get(note_name) or '{"engine": "", "log": ""}')
        plan = store.get(note["engine"])
        if plan is None:
            store.reserve(timing_cache_name(machine))
            outcome = build(machine, self._path(graph).read_bytes(), BuildJob(**job), store.folder)
            if outcome.plan is None:
                return outcome.log
            plan = outcome.plan
            note = {"engine": bytes_hash(plan), "log": outcome.log}
            store.put(note["engine"], plan)
            store.put(note_name, json.dumps(note).encode())
        self._send(file_frame({"kind": "part"}, plan))
        return str(note["log"])

    def node_precisions(self, file: dict[str, Any]) -> dict[str, str]:
        return node_precisions(self._machine, self._model_file(file))

    def run(self, file: dict[str, Any], chunks: list[str], reading: dict[str, Any]) -> None:
        model = self._model_file(file)
        outputs = kept_outputs(
            self._machine, model, self._feeds(chunks), reading_from_json(reading)
        )
        for count, kept in outputs:
            self._send(packed({"kind": "part", "count": count}, kept))

    def time(self, files: dict[str, Any], chunk: str) -> dict[str, Any]:
        self._store.reserve(*(each["path"] for each in files.values()))
        models = {name: self._model_file(each) for name, each in files.items()}
        (feed,) = self._feeds([chunk])
        found = timings(self._machine, models, dict.fromkeys(models, feed), self._store.folder)
        return {name: asdict(timing) for name, timing in found.items()}

    def answer_calls(self) -> None:
        self._send(GREETING)
        while True:
            call, _ = self._received.get()
            try:
                result = getattr(self, call["method"])(**call["arguments"])
            except Exception as error:
                self._send(packed({"kind": "error", "text": _explained(error)}))
                return
            self._send(packed({"kind": "result", "result": result}))


def _explained(error: Exception) -> str:
    if isinstance(error, NarrowgaugeError):
        return str(error)
    if isinstance(error, OSError):
        cause = "The disk is full" if error.errno in FULL_DISK else "A file cannot be used"
        return f"{cause}: {error}. Mend that, or set device.folder to another place."
    if isinstance(error, MemoryError):
        return "It ran out of memory. Close other programs there, or lower backend.opt_batch."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"The runner failed with {error!r}, at line {place.lineno} of {place.filename}."


def serve(requests: IO[bytes]) -> None:
    # Libraries print, which must not end up among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(BrokenPipeError):
        Server(requests, replies).answer_calls()
    os._exit(1)  # without waiting for a build that hangs
