"""One `ssh` process with the runner at its far end, and what to tell the user when it fails."""

import json
import logging
import os
import shlex
import subprocess
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from narrowgauge.backends.host_signs import OFFLINE_VARIABLE
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.devices.device import SshDevice
from narrowgauge.runner import bootstrap
from narrowgauge.runner.frames import Frame, file_frame, frames_in, packed
from narrowgauge.runner.server import GREETING

log = logging.getLogger(__name__)
# The files that the device may ask for, by their hashes.
Offered = Mapping[str, Callable[[], bytes]]
_SSH_FAILED = 255
_SECONDS_TO_START = 120
_SECONDS_TO_END = 5
_LINES_SHOWN = 5


def runner_sources() -> dict[str, str]:
    """The runner's modules, by their paths on a device."""
    folder = Path(bootstrap.__file__).parent
    return {
        f"{bootstrap.PACKAGE}/{path.relative_to(folder).as_posix()}": path.read_text("utf-8")
        for path in sorted(folder.rglob("*.py"))
    }


def _remote_command(python: str, start_up_bytes: int) -> str:
    # ssh starts in the home folder, and a quoted ~ would not stand for it.
    program = "." + python[1:] if python.startswith("~/") else python
    code = f"import sys; exec(sys.stdin.buffer.read({start_up_bytes}))"
    # Always in quotes, since a shell takes a command that starts with a dash for its own option.
    quoted = "'" + program.replace("'", "'\\''") + "'"
    return f"{quoted} -B -c {shlex.quote(code)}"


class Connection:
    def __init__(
        self, device: SshDevice, process: subprocess.Popen[bytes], said: IO[bytes]
    ) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._device = device
        self._process = process
        self._requests = process.stdin
        self._replies = process.stdout
        self._said = said  # its standard error
        self._late: str | None = None

    def _send(self, content: bytes) -> None:
        with suppress(BrokenPipeError):  # the next read finds out why
            self._requests.write(content)
            self._requests.flush()

    def _ended(self) -> tuple[int, str]:
        """Its exit status, and its last words, indented."""
        status = self.close()
        self._said.seek(0)
        lines = self._said.read().decode(errors="replace").splitlines()
        shown = [line for line in lines if line.strip()][-_LINES_SHOWN:]
        if any(line.startswith("Traceback") for line in lines):
            shown = shown[-1:]
        return status, "".join(f"\n  {line}" for line in shown)

    def _failure_to_start(self) -> NarrowgaugeError:
        status, said = self._ended()
        device = self._device
        by_hand = shlex.join(["ssh", device.host])
        if self._late:
            return NarrowgaugeError(self._late)
        if status != _SSH_FAILED:
            return NarrowgaugeError(
                f"{device.python} could not start the runner on {device.host}:{said}\nSet "
                "device.python to a Python there that is 3.8 or newer and has NumPy."
            )
        if "Permission denied" in said:
            cause = "takes none of your keys, or asks for a password"
            copying = shlex.join(["ssh-copy-id", device.host])
            remedy = f"Run `{copying}`, and load a key that has a passphrase with `ssh-add`."
        elif "Host key verification failed" in said:
            cause = "has a host key that ssh does not know, or that has changed"
            remedy = f"Run `{by_hand}` once, and check the key that it shows."
        else:
            cause = "cannot be reached"
            remedy = (
                f"Check device.host, and that `{by_hand}` works. Where there is no route to it, as "
                f"in CI, run `dvc pull` first, or set {OFFLINE_VARIABLE}=1 to use the measurements "
                "that are attached."
            )
        return NarrowgaugeError(f"The device {device.host} {cause}:{said}\n{remedy}")

    def _failure_midway(self) -> NarrowgaugeError:
        status, said = self._ended()
        host = self._device.host
        cause = f"The link to {host} dropped, or the runner there was killed"
        if status != _SSH_FAILED:
            cause = f"The runner on {host} ended with status {status}, as when memory runs out"
        again = "Run the command again, and it goes on from what was finished."
        return NarrowgaugeError(self._late or f"{cause}.{said}\n{again}")

    @contextmanager
    def within(self, seconds: float | None, otherwise: str) -> Iterator[None]:
        """End the connection with this message if the block takes longer."""

        def give_up() -> None:
            self._late = otherwise
            self._process.kill()

        timer = threading.Timer(seconds or threading.TIMEOUT_MAX, give_up)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def start(self, start_up: bytes) -> None:
        sources = zlib.compress(json.dumps(runner_sources()).encode())
        late = f"{self._device.host} has not started Python after {_SECONDS_TO_START} seconds."
        with self.within(_SECONDS_TO_START, f"{late} Check that no login script waits for input."):
            self._send(start_up + b"%d\n" % len(sources) + sources)
            if not any(line.endswith(GREETING) for line in self._replies):
                raise self._failure_to_start()

    def replies(self, method: str, offered: Offered, **arguments: object) -> Iterator[Frame]:
        """Call a method of the runner's server: the parts that it sends, and then its result."""
        self._send(packed({"method": method, "arguments": arguments}))
        with suppress(EOFError):
            for header, arrays in frames_in(self._replies):
                match header["kind"]:
                    case "wanted":
                        self._send(file_frame({}, offered[header["name"]]()))
                    case "notice":
                        log.info("%s: %s", self._device.host, header["text"])
                    case "part":
                        yield header, arrays
                    case "result":
                        yield header, arrays
                        return
                    case _:
                        raise NarrowgaugeError(f"On {self._device.host}: {header['text']}")
        raise self._failure_midway()

    def call(self, method: str, offered: Offered, **arguments: object) -> Any:
        ((header, _),) = self.replies(method, offered, **arguments)
        return header["result"]

    def close(self) -> int:
        """The runner ends as soon as its input does."""
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        try:
            return self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()


@contextmanager
def connected(device: SshDevice) -> Iterator[Connection]:
    start_up = Path(bootstrap.__file__).read_bytes()
    command = [*device.launcher(), _remote_command(device.python, len(start_up))]
    with tempfile.TemporaryFile() as said:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=said,
                # A jump host's ssh does not get BatchMode. Without these it cannot ask either.
                start_new_session=True,
                env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
            )
        except FileNotFoundError as error:
            raise NarrowgaugeError(
                f"device=ssh needs the program {command[0]}. Install OpenSSH's client."
            ) from error
        connection = Connection(device, process, said)
        try:
            connection.start(start_up)
            yield connection
        finally:
            connection.close()
