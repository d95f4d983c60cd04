"""`[yolo]` and `[region]` heads, decoded into rows as YOLOv5 has them.

A row is the centre's x and y, the width and the height, all in pixels of the input, and then the
objectness and each class's probability.
"""

import numpy as np
import onnx_ir as ir

from narrowgauge.models.darknet.builder import Builder
from narrowgauge.models.darknet.network import DarknetLayer, Shape, anchors


def decoded(builder: Builder, x: ir.Value, layer: DarknetLayer, image: Shape) -> ir.Value:
    op = builder.op
    section = layer.section
    channels, height, width = layer.input
    sizes = np.array(anchors(section))
    columns = channels // len(sizes)
    rows = op(
        "Reshape", op("Transpose", x, perm=[0, 2, 3, 1]), [-1, height * width, len(sizes), columns]
    )
    centre, size, objectness, classes = (
        builder.part(rows, 3, start, stop) for start, stop in ((0, 2), (2, 4), (4, 5), (5, columns))
    )
    cell = np.array([image[2] / width, image[1] / height])
    if section.kind == "region":
        sizes = sizes * cell

    if section.number("new_coords", 0):  # the convolution before the head is logistic already
        size = op("Mul", op("Mul", size, size), 4 * sizes)
    else:
        size = op("Mul", op("Exp", size), sizes)
        centre = op("Sigmoid", centre)
        objectness = op("Sigmoid", objectness)
        if section.kind == "yolo":
            classes = op("Sigmoid", classes)
        elif section.number("softmax", 0):
            classes = op("Softmax", classes, axis=3)

    spread = section.number("scale_x_y", 1)
    corners = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=2).reshape(-1, 1, 2)
    centre = op("Add", op("Mul", centre, spread * cell), (corners - (spread - 1) / 2) * cell)
    joined = op("Concat", centre, size, objectness, classes, axis=3)
    return op("Reshape", joined, [-1, height * width * len(sizes), columns])
