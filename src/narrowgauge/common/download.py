"""Checksummed downloads, kept in the user's cache so that projects and experiments share them."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import digest

log = logging.getLogger(__name__)
CHECKSUM = re.compile(r"(sha256:)?[0-9a-f]{64}|md5:[0-9a-f]{32}", re.IGNORECASE)


def _normal_form(checksum: str | None, key: str) -> str:
    if checksum is None or not CHECKSUM.fullmatch(checksum):
        raise NarrowgaugeError(
            f"{key} is {checksum or 'not set'}, and a download needs a checksum. Write "
            "sha256:<64 hex digits>, as `sha256sum FILE` prints them, or md5:<32 hex digits>."
        )
    return checksum.lower() if ":" in checksum else f"sha256:{checksum.lower()}"


def verify(path: Path, checksum: str, key: str) -> None:
    algorithm, expected = _normal_form(checksum, key).split(":")
    found = digest(path, algorithm)
    if found != expected:
        raise NarrowgaugeError(
            f"{path} has the checksum {algorithm}:{found}, and {key} is {checksum}. Use the right "
            "file, or correct the checksum."
        )


def check_download(urls: Sequence[str], checksum: str | None, key: str) -> str:
    """Return the checksum, which the setting `key` holds, in its normal form."""
    checksum = _normal_form(checksum, key)
    if not urls or not all(url.lower().startswith(("http://", "https://")) for url in urls):
        raise NarrowgaugeError(
            f"The mirrors that go with {key} must be http or https URLs, not {list(urls)}."
        )
    return checksum


def download(urls: Sequence[str], checksum: str | None, key: str) -> Path:
    """Return a local copy from the first URL that serves a file with this checksum."""
    import pooch

    checksum = check_download(urls, checksum, key)
    cache = os.environ.get("NARROWGAUGE_CACHE") or pooch.os_cache("narrowgauge")
    pooch.get_logger().setLevel(logging.WARNING)
    failures = []
    for url in urls:
        log.info("fetching %s", url)
        try:
            return Path(pooch.retrieve(url, checksum, checksum.replace(":", "-"), cache))
        except (OSError, ValueError) as error:
            failures.append(f"\n  {url}: {error}")
    raise NarrowgaugeError(
        f"No URL served a file with the checksum {checksum}. Check the URLs and {key}, or "
        f"download the file yourself and give its path.{''.join(failures)}"
    )
