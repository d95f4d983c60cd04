"""How commands and stages speak to the user. All that they say loses its secrets here."""

import io
import logging
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.secrets import hide_variables, without_secrets
from narrowgauge.common.signals import stopping_on_signals


class _Redactor(io.BufferedIOBase):
    """Passes bytes on to a text stream, without secrets."""

    def __init__(self, stream: TextIO) -> None:
        self.name = getattr(stream, "name", "")
        self.encoding = stream.encoding or "utf-8"
        self._stream = stream

    def write(self, content: Any) -> int:
        text = bytes(content).decode(self.encoding, "backslashreplace")
        self._stream.write(without_secrets(text))
        self._stream.flush()
        return len(content)

    @property
    def closed(self) -> bool:
        return self._stream.closed

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()


@contextmanager
def redacted(stream: TextIO) -> Iterator[TextIO]:
    """The stream without secrets. It takes whole lines, so that none slips through in pieces."""
    redactor = _Redactor(stream)
    lines = io.TextIOWrapper(
        redactor, redactor.encoding, "backslashreplace", newline="", line_buffering=True
    )
    try:
        yield lines
    finally:
        lines.flush()


def run_relayed(command: Sequence[str], to: TextIO, **options: Any) -> int:
    """Run a program, and return its status. Left to itself, it would write past the redaction."""
    merged: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, errors="replace", **merged, **options) as child:
        for line in child.stdout or ():
            to.write(line)
    return child.returncode


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return f"{prefix}{record.getMessage()}"


@contextmanager
def _showing_log() -> Iterator[None]:
    logger = logging.getLogger("narrowgauge")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _print_traceback(*exception: Any) -> None:
    with redacted(sys.stderr) as stream:
        traceback.print_exception(*exception, file=stream)


@contextmanager
def reporting(arguments: Sequence[str] = ()) -> Iterator[None]:
    """What every command and stage runs in, given what the user typed.

    It shows the log, hides secrets, cleans up on a signal, and ends on a fault that the user can
    mend with one message and status 1.
    """
    settings = [dict([each.split("=", 1)]) for each in arguments if "=" in each]
    hide_variables([], [arguments, settings])
    with (
        stopping_on_signals(),
        redacted(sys.stdout) as stdout,
        redacted(sys.stderr) as stderr,
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        _showing_log(),
    ):
        try:
            yield
        except NarrowgaugeError as error:
            print(f"error: {error}", file=stderr)
            raise SystemExit(1) from None
        except OSError as error:
            print(f"error: {error}. Check the path, its permissions and the disk.", file=stderr)
            raise SystemExit(1) from None
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except Exception:
            # Python prints the traceback only after the streams are its own again.
            sys.excepthook = _print_traceback
            raise
