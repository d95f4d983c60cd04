"""A cfg's layers with their shapes and the weights that they need, before any weight is read."""

import math
from dataclasses import dataclass
from pathlib import Path

from narrowgauge.common.graphs import MAX_BYTES
from narrowgauge.common.model_input import shape_text
from narrowgauge.models.darknet.cfg import CfgSection, read_cfg
from narrowgauge.models.darknet.options import check_options

Shape = tuple[int, int, int]
NORMALISATION = ("scale", "mean", "variance")
HEADS = ("yolo", "region")


@dataclass(frozen=True)
class DarknetLayer:
    index: int
    section: CfgSection
    sources: list[int]  # the layers that it reads; -1 is the image
    input: Shape
    output: Shape
    parts: dict[str, tuple[int, ...]]  # the shape of each of its weights, in `.weights` order

    @property
    def name(self) -> str:
        return f"{self.section.kind}_{self.index}"

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.parts.values()))

    @property
    def multiply_accumulates(self) -> int:
        return math.prod(self.parts.get("weights", (0,))) * math.prod(self.output[1:])


def window(section: CfgSection) -> tuple[int, list[int], int, tuple[int, int]]:
    """A convolution's or pool's size, (y, x) strides, dilation, and padding before and after."""
    stride = section.whole("stride", 1)
    strides = [section.whole(f"stride_{axis}", stride) for axis in "yx"]
    if section.kind == "maxpool":
        size = section.whole("size", stride)
        total = section.whole("padding", size - 1, least=0)
        return size, strides, 1, (total // 2, total - total // 2)
    size = section.whole("size", 1)
    dilation = section.whole("dilation", 1) if size > 1 else 1
    padding = size // 2 if section.number("pad", 0) else section.whole("padding", 0, least=0)
    return size, strides, dilation, (padding * dilation,) * 2


def anchors(section: CfgSection) -> list[list[float]]:
    """The (width, height) of each of a head's anchors."""
    count = section.whole("num", 1)
    listed = section.numbers("anchors")
    if len(listed) < 2 * count:
        raise section.error(
            f"has {len(listed)} anchor values for num={count}. Give two for each.", "anchors"
        )
    mask = [int(index) for index in section.numbers("mask")] or range(count)
    if not all(0 <= index < count for index in mask):
        raise section.error(f"mask names an anchor beyond num={count}. Correct it.", "mask")
    return [listed[2 * index : 2 * index + 2] for index in mask]


def _sources(section: CfgSection, index: int) -> list[int]:
    key = {"route": "layers", "shortcut": "from"}.get(section.kind)
    if key is None:
        return [index - 1]
    # A negative number counts back from this layer.
    named = [index + int(each) if each < 0 else int(each) for each in section.numbers(key)]
    if not named or not all(0 <= each < index for each in named):
        raise section.error(f"{key} must name layers before this one, layer {index}.", key)
    return [index - 1, *named] if key == "from" else named


def _require(condition: bool, section: CfgSection, fault: str, key: str = "") -> None:
    if not condition:
        raise section.error(f"{fault}. Correct the cfg.", key)


def _output(section: CfgSection, inputs: list[Shape]) -> Shape:
    channels, height, width = shape = inputs[0]
    sizes = ", ".join(map(shape_text, inputs))
    _require(len({each[1:] for each in inputs}) == 1, section, f"joins unequal sizes: {sizes}")
    groups = section.whole("groups", 1)
    match section.kind:
        case "convolutional" | "maxpool":
            size, strides, dilation, pads = window(section)
            reach = (size - 1) * dilation + 1 - sum(pads)
            filters = section.whole("filters", 1) if section.kind != "maxpool" else channels
            divides = not channels % groups and not filters % groups
            _require(divides, section, f"groups must divide {channels} and {filters}", "groups")
            _require(reach <= min(height, width), section, f"is larger than its input, {sizes}")
            return filters, (height - reach) // strides[0] + 1, (width - reach) // strides[1] + 1
        case "connected":
            return section.whole("output", 1), 1, 1
        case "route":
            fits = section.whole("group_id", 0, least=0) < groups
            fits &= not any(each[0] % groups for each in inputs)
            _require(fits, section, f"groups and group_id do not fit {sizes}", "groups")
            return sum(each[0] for each in inputs) // groups, height, width
        case "upsample":
            stride = section.whole("stride", 2)
            return channels, height * stride, width * stride
        case "reorg":
            stride = section.whole("stride", 1)
            fits = not (channels % stride**2 or height % stride or width % stride)
            _require(fits, section, f"stride does not divide {sizes}", "stride")
            return channels * stride**2, height // stride, width // stride
        case "avgpool":
            return channels, 1, 1
        case "softmax":
            _require(
                not math.prod(shape) % groups, section, f"groups must divide {sizes}", "groups"
            )
            _require(section.number("temperature", 1) > 0, section, "needs a positive temperature")
        case "yolo" | "region":
            _require(section.whole("coords", 4) == 4, section, "coords must be 4", "coords")
            needed = len(anchors(section)) * (5 + section.whole("classes", 20))
            fault = f"needs {needed} filters before it, for its anchors and classes, not {channels}"
            _require(channels == needed, section, fault, "classes")
    return shape


def _parts(section: CfgSection, source: Shape, outputs: int) -> dict[str, tuple[int, ...]]:
    bias: dict[str, tuple[int, ...]] = {"bias": (outputs,)}
    normalised = section.kind == "batchnorm" or section.number("batch_normalize", 0)
    normalisation = dict.fromkeys(NORMALISATION if normalised else (), (outputs,))
    if section.kind == "convolutional":
        size = section.whole("size", 1)
        channels = source[0] // section.whole("groups", 1)
        return {**bias, **normalisation, "weights": (outputs, channels, size, size)}
    if section.kind == "connected":
        return {**bias, "weights": (outputs, math.prod(source)), **normalisation}
    return {**bias, **normalisation} if normalised else {}


def read_network(path: Path) -> list[DarknetLayer]:
    net, *sections = read_cfg(path)
    shapes = {-1: (net.whole("channels", 0), net.whole("height", 0), net.whole("width", 0))}
    layers = []
    values = 0
    for index, section in enumerate(sections):
        check_options(section)
        sources = _sources(section, index)
        shapes[index] = output = _output(section, [shapes[each] for each in sources])
        source = shapes[sources[0]]
        layers.append(
            DarknetLayer(
                index=index,
                section=section,
                sources=sources,
                input=source,
                output=output,
                parts=_parts(section, source, output[0]),
            )
        )
        values += layers[-1].parameters
        fits = 4 * max(values, math.prod(source), math.prod(output)) <= MAX_BYTES
        _require(fits, section, "takes the weights or a tensor past the limit of 2 GiB")
    return layers
