"""The Python API with PyTorch's modules, tensors and DataLoaders. Nothing is downloaded."""

import copy
from pathlib import Path

import onnx
import onnxruntime
import pytest
from helpers import refused
from manual import documented

from narrowgauge import evaluate_model, quantize_model

torch = pytest.importorskip("torch")
nn, data = torch.nn, torch.utils.data


@pytest.fixture(autouse=True)
def _seeded_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def classifier():
    convolutions = (nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3))
    return nn.Sequential(*convolutions, nn.Dropout(), nn.Flatten(), nn.Linear(256, 6))


def test_the_documented_example_leaves_the_module_as_it_was():
    module = classifier()
    module[2].eval()
    before = copy.deepcopy(module)
    images = torch.randn(100, 3, 8, 8)
    labels = copy.deepcopy(module).eval()(images).argmax(dim=1)
    labels[:25] = (labels[:25] + 1) % 6
    names = {
        "module": module,
        "calibration_loader": data.DataLoader(data.TensorDataset(torch.randn(33, 3, 8, 8)), 16),
        "validation_loader": data.DataLoader(data.TensorDataset(images, labels), 7, shuffle=True),
    }
    exec(documented("docs/python.md", "import narrowgauge"), names)
    metrics = names["report"].metrics
    assert metrics["top1"] + metrics["drop"] == 75
    assert 0 < metrics["kl"] < 0.001
    assert "75.00" in Path("report.html").read_text()
    assert [each.training for each in module.modules()] == [e.training for e in before.modules()]
    assert all(map(torch.equal, module.state_dict().values(), before.state_dict().values()))


class TwoImages(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 3)

    def forward(self, left, right, scale=2):
        return {"gap": self.conv(left) - scale * self.conv(right), "left_mean": left.mean((2, 3))}


def test_several_inputs_and_outputs_keep_their_names_and_values():
    module = TwoImages()
    left, right = torch.randn(2, 9, 3, 8, 8, requires_grad=True)
    quantize_model(module, "q.onnx", {"right": right, "left": left}, method="max", ignore_cost=True)
    assert [each.name for each in onnx.load("q.onnx").graph.output] == ["gap", "left_mean"]
    feed = {"left": left.detach().numpy(), "right": right.detach().numpy()}
    gap, _ = onnxruntime.InferenceSession("q.onnx").run(None, feed)
    assert gap == pytest.approx(module(left, right)["gap"].detach().numpy(), abs=0.1)
    pairs = data.TensorDataset(left, right)
    alone, batched = (
        evaluate_model(module, "q.onnx", each, task="outputs")["output_error"]
        for each in (pairs, data.DataLoader(pairs, 4))
    )
    assert 0 < alone == batched < 0.03


@pytest.mark.filterwarnings("ignore")  # PyTorch's, of TorchScript
def test_torchscript_and_half_precision_are_the_same_model():
    module, images = classifier().half().float().eval(), torch.randn(4, 3, 8, 8)
    for other in (torch.jit.trace(module, images), copy.deepcopy(module).half()):
        assert evaluate_model(module, other, images)["kl"] < 1e-9


def test_a_module_that_does_not_take_the_samples_is_named():
    with refused("Sequential cannot be exported", "(2, 1, 8, 8)", "give the ONNX file"):
        quantize_model(classifier(), "q.onnx", torch.randn(4, 1, 8, 8))
    with refused("no samples"):
        quantize_model(classifier(), "q.onnx", iter(()))
