"""An `.engine` file, as TensorRT writes it or as Ultralytics does."""

from pathlib import Path


def read_plan(path: Path) -> bytes:
    """Ultralytics puts the length of a JSON header, and that header, before TensorRT's plan."""
    content = path.read_bytes()
    end = 4 + int.from_bytes(content[:4], "little")
    has_header = content[4:5] == b"{" and content[end - 1 : end] == b"}"
    return content[end:] if has_header else content
