"""How commands and stages speak to the user."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.secrets import without_secrets


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return f"{prefix}{without_secrets(record.getMessage())}"


@contextmanager
def reporting() -> Iterator[None]:
    """Show the log, and end on a fault that the user can mend with one message and status 1."""
    logger = logging.getLogger("narrowgauge")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    except NarrowgaugeError as error:
        print(f"error: {without_secrets(str(error))}", file=sys.stderr)
        raise SystemExit(1) from None
    except OSError as error:
        remedy = "Check the path, its permissions and the disk."
        print(f"error: {without_secrets(str(error))}. {remedy}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
