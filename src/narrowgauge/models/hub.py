"""One file on the Hugging Face hub, as `hf://owner/repository@commit/path`."""

import re
from pathlib import Path

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.extras import needing_extra

_ADDRESS = re.compile(r"hf://([\w.-]+/[\w.-]+)@([0-9a-f]{40})/(.+)")


def hub_parts(address: str) -> tuple[str, str, str]:
    if not (match := _ADDRESS.fullmatch(address)):
        raise NarrowgaugeError(
            f"model.path is {address}. Write hf://owner/repository@commit/file, with the commit's "
            "40 hex digits: a branch can move, and the results with it."
        )
    return match[1], match[2], match[3]


def download_from_hub(address: str) -> Path:
    with needing_extra("hub", "A model at hf://"):
        from huggingface_hub import hf_hub_download

    repository, commit, name = hub_parts(address)
    try:
        return Path(hf_hub_download(repository, name, revision=commit))
    except Exception as error:  # the hub's and its HTTP client's errors share no narrower base
        raise NarrowgaugeError(
            f"{address} cannot be downloaded: {str(error).strip()}\nCheck the address, and for a "
            "private repository run `hf auth login`."
        ) from error
