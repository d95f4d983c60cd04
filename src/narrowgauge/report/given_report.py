"""The page that a program gets from the Python API."""

from dataclasses import dataclass, field
from html import escape
from os import PathLike, fspath
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import typed_path, write_text


@dataclass(frozen=True)
class Report:
    metrics: dict[str, Any]  # as `evaluate_model` returns them
    html: str = field(repr=False)

    def save(self, path: str | PathLike[str]) -> None:
        target = typed_path(fspath(path))
        if target.suffix.lower() not in (".html", ".htm"):
            raise NarrowgaugeError(f"The page cannot be {path}. Give a name that ends in .html.")
        try:
            write_text(target, self.html)
        except OSError as error:
            raise NarrowgaugeError(
                f"{path} cannot be written: {error.strerror}. Give another path."
            ) from error

    def _repr_html_(self) -> str:
        """What a notebook shows. The frame keeps the page's style apart from the notebook's."""
        # Without this base, a link to a section would load the notebook into the frame.
        page = escape(self.html.replace("<head>", '<head><base href="about:srcdoc">', 1))
        style = "width: 100%; height: 50em; border: 0"
        return f'<iframe sandbox title="narrowgauge" style="{style}" srcdoc="{page}"></iframe>'
