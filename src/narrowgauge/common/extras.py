"""Packages that only some users need, and that an extra of ours installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from narrowgauge.common.errors import NarrowgaugeError


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    """Goes around the import of an extra's package."""
    try:
        yield
    except ImportError as error:
        raise NarrowgaugeError(
            f"{feature} needs an extra ({error}). Run `pip install 'narrowgauge[{extra}]'`."
        ) from error
