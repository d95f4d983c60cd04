"""Exported folders, and ways to break what is in them."""

import numpy as np
import onnx
import pytest
from projects import narrowgauge


def exported(project, *options):
    """The stages must have run. tests/pipeline shows that `export` brings them up to date."""
    out = project.parent / f"out{len(list(project.parent.glob('out*')))}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("narrowgauge.commands.export.bring_up_to_date", lambda *stages: None)
        patch.chdir(project)
        narrowgauge("export", out, *options)
    return out


def scale_output(path, output, factors):
    model = onnx.load(path)
    (maker,) = (node for node in model.graph.node if output in node.output)
    maker.output[0] = "sound"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factors), "factors"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["sound", "factors"], [output]))
    onnx.save(model, path)
