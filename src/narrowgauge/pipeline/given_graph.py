"""A model that came quantised, which stands for its precision as it is."""

from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.models.dequantize import given_precision


def came_in() -> str | None:
    """The precision of the project's model, if that is quantised already."""
    return given_precision(load_graph(paths.GIVEN_INT8)) if paths.GIVEN_INT8.exists() else None
