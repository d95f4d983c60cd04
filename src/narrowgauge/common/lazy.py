"""Public names that are imported on first use."""

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_names(modules: Mapping[str, str]) -> Callable[[str], object]:
    """Make a module's `__getattr__`, given the narrowgauge module that defines each name."""

    def get(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"narrowgauge has no {name!r} here")
        return getattr(import_module(f"narrowgauge.{modules[name]}"), name)

    return get
