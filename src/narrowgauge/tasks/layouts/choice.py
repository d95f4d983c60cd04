"""Which layout a detector's outputs are in."""

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.tasks.layouts import in_one_table, in_parts
from narrowgauge.tasks.layouts.head import Head
from narrowgauge.tasks.layouts.layout import Layout

# In the order in which `auto` tries them.
_KINDS: tuple[type[Layout], ...] = (
    in_parts.LabelsBoxesScores,
    in_parts.BoxesScores,
    in_parts.DetrSoftmax,
    in_parts.DetrSigmoid,
    in_one_table.IndexedRows,
    in_one_table.RtDetr,
    in_one_table.EndToEnd,
    in_one_table.YoloV8,
    in_one_table.YoloV8Transposed,
    in_one_table.YoloV5,
)
LAYOUTS = {kind.name: kind for kind in _KINDS}


def likely_layout(head: Head) -> Layout | None:
    layouts = (kind(head) for kind in LAYOUTS.values())
    return next((each for each in layouts if each.fits() and each.is_likely()), None)


def layout_of(head: Head, name: str) -> Layout:
    """The layout of this name, or for `auto` the likely one, unless the outputs cannot be in it."""
    likely = likely_layout(head)
    layout = likely if name == "auto" else LAYOUTS[name](head)
    outputs = head.outputs
    if layout is None or not layout.fits():
        remedy = "Set model.output and detection.layout"
        if len(head.first) > 1 and not outputs.main_name:
            remedy = f"model.output is not set. Set it to one of: {', '.join(head.first)}"
        raise NarrowgaugeError(
            f"The model gives {outputs.shapes_text()} for one image, which is "
            f"{'no layout of a detector' if name == 'auto' else f'not {name}'}. YOLOv5 has "
            f"(boxes, 5 + classes), and YOLOv8 (4 + classes, boxes). {remedy}; or use "
            "task=outputs to compare raw outputs."
        )
    if likely and likely.name != layout.name and not layout.is_plausible():
        raise NarrowgaugeError(
            f"detection.layout is {name}, and read so, {outputs.shapes_text()} has "
            f"scores beyond 0 to 1, or classes that are no whole numbers. It looks like "
            f"{likely.name}: set detection.layout={likely.name}."
        )
    return layout
