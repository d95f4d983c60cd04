"""Which layout a detector's outputs are in."""

import pkgutil

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import shape_text
from narrowgauge.runner.readings.formulas import CORNERS, EXTRAS
from narrowgauge.runner.readings.reading import DECODED
from narrowgauge.tasks.layouts import in_one_table, in_parts, on_grids
from narrowgauge.tasks.layouts.head import Head
from narrowgauge.tasks.layouts.layout import Layout

# In the order in which `auto` tries them.
_KINDS: tuple[type[Layout], ...] = (
    on_grids.Scrfd,
    on_grids.FastestDet,
    in_parts.LabelsBoxesScores,
    in_parts.BoxesScores,
    in_parts.DetrSoftmax,
    in_parts.DetrSigmoid,
    in_one_table.IndexedRows,
    in_one_table.Paddle,
    in_one_table.RtDetr,
    in_one_table.EndToEnd,
    on_grids.YoloX,
    in_one_table.YoloV8,
    in_one_table.YoloV8Transposed,
    in_one_table.YoloV5,
)
LAYOUTS = {kind.name: kind for kind in _KINDS}


def layout_class(name: str) -> type[Layout]:
    """A built-in one, or the user's own, which is named as `module.Class`."""
    if name in LAYOUTS:
        return LAYOUTS[name]
    remedy = (
        f"Set it to auto; to one of: {', '.join(LAYOUTS)}; or to a subclass of Layout in the "
        "project's folder, as module.Class."
    )
    try:
        found = pkgutil.resolve_name(name) if "." in name else None
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise NarrowgaugeError(
            f"detection.layout is {name!r}, which cannot be imported ({error}). {remedy}"
        ) from error
    if not (isinstance(found, type) and issubclass(found, Layout)):
        raise NarrowgaugeError(f"detection.layout is {name!r}. {remedy}")
    return found


def likely_layout(head: Head) -> Layout | None:
    layouts = (kind(head) for kind in LAYOUTS.values())
    return next((each for each in layouts if each.fits() and each.is_likely()), None)


def _require_own_to_decode(layout: Layout, name: str) -> None:
    """A user's formulas may ask for what the outputs do not have."""
    place = f"detection.layout is {name}, and the model gives {layout.head.outputs.shapes_text()}"
    try:
        parts = layout.first
    except (LookupError, ValueError, TypeError, NotImplementedError) as error:
        raise NarrowgaugeError(f"{place}, on which its `decode` fails: {error!r}.") from error
    rows = parts[CORNERS].shape[:1]
    widths = {CORNERS: 4, EXTRAS: layout.head.extras}
    has_shapes = all(
        part.ndim == 2 and part.shape == (*rows, widths.get(key) or part.shape[1])
        for key, part in parts.items()
    )
    if not has_shapes or (layout.head.extras and EXTRAS not in parts):
        shapes = (
            f"{key.removeprefix(DECODED)} ({shape_text(a.shape)})" for key, a in parts.items()
        )
        raise NarrowgaugeError(
            f"{place}, of which its `decode` makes {', '.join(shapes)}. Give each part a row for "
            f"every box, with 4 corners and {layout.head.extras} extras."
        )


def _refusal(head: Head, fault: str) -> NarrowgaugeError:
    if fitting := [name for name, kind in LAYOUTS.items() if kind(head).fits()]:
        advice = f"The shapes might fit: {', '.join(fitting)}."
    elif len(head.first) > 1 and not head.outputs.main_name:
        advice = f"model.output is not set. Set it to one of: {', '.join(head.first)}."
    else:
        advice = "YOLOv5 has (boxes, 5 + classes), and YOLOv8 (4 + classes, boxes)."
    return NarrowgaugeError(
        f"The model gives {head.outputs.shapes_text()} for one image, which {fault}. {advice} Set "
        "detection.layout to the right one, or to a class of your own (see docs/detectors.md); or "
        "use task=outputs to compare raw outputs."
    )


def layout_of(head: Head, name: str) -> Layout:
    """The layout of this name, or for `auto` the likely one, unless the outputs cannot be in it."""
    likely = likely_layout(head)
    if name == "auto":
        if likely is None:
            raise _refusal(head, "is no layout of a detector that `auto` is sure of")
        if likely.looks_raw():
            raise _refusal(head, "looks like a raw head whose boxes or scores are not decoded")
        return likely
    layout = layout_class(name)(head)
    if not layout.fits():
        raise _refusal(head, f"is not {name}")
    if name not in LAYOUTS:
        _require_own_to_decode(layout, name)
    elif likely and likely.name != name:
        is_raw_head = isinstance(likely, on_grids.YoloX)
        if (is_raw_head or not layout.is_plausible()) and not likely.looks_raw():
            raise NarrowgaugeError(
                f"detection.layout is {name}, and read so, {head.outputs.shapes_text()} has scores "
                "beyond 0 to 1, classes that are no whole numbers, or boxes that are not in "
                f"pixels. It looks like {likely.name}: set detection.layout={likely.name}."
            )
    return layout
