import numpy as np
import onnx_ir as ir
import pytest
from helpers import RESIDUAL, noise, onnx_proto, outputs_for, refused, residual_weights
from onnxruntime import quantization

from narrowgauge.common.model_input import InputRequest
from narrowgauge.models.dequantize import dequantize, is_quantized
from narrowgauge.models.normalise import normalise

SAMPLES = noise(16, 3, 8, 8)


def by_onnx_runtime(path, **options):
    class Reader:
        feeds = iter([{"x": SAMPLES}])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(
        onnx_proto(RESIDUAL, **residual_weights()), path, Reader(), **options
    )
    return ir.load(path)


@pytest.mark.parametrize(
    "options",
    [{}, {"per_channel": True}, {"extra_options": {"AddQDQPairToWeight": True}}],
)
def test_another_tools_model_stays_as_it_is_and_gets_a_float_reference(tmp_path, options):
    given = by_onnx_runtime(tmp_path / "q.onnx", **options)
    assert is_quantized(given)
    expected = outputs_for(given, SAMPLES)["y"]
    model = normalise(given, InputRequest())[0]
    assert np.array_equal(outputs_for(model, SAMPLES)["y"], expected)
    reference = dequantize(model)
    assert not is_quantized(reference)
    original = ir.from_proto(onnx_proto(RESIDUAL, **residual_weights()))
    found = outputs_for(reference, SAMPLES)["y"]
    np.testing.assert_allclose(found, outputs_for(original, SAMPLES)["y"], atol=0.06)


def test_integer_operators_are_refused(tmp_path):
    given = by_onnx_runtime(tmp_path / "q.onnx", quant_format=quantization.QuantFormat.QOperator)
    with refused("QLinearConv", "Q/DQ form"):
        is_quantized(given)
