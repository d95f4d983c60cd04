"""Rebuild the embedded example: the Fashion-MNIST slice and the model trained on the full set.

    apt-get install dataset-fashion-mnist && pip install torch onnx
    python tools/make_example.py /usr/share/datasets/fashion-mnist src/narrowgauge/example

The run is seeded. Another processor or PyTorch version rounds differently, and so ends with
slightly different weights. The test images are scored once, after training.
"""

import argparse
import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import torch
from torch import nn

SEED = 0
EPOCHS = 10
BATCH = 128
CALIBRATION_IMAGES = 2000


def conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, *body: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.body(x))


def network() -> nn.Module:
    layers = {
        "stem": nn.Sequential(conv_bn(1, 16, 3), nn.ReLU()),
        "down1": nn.Sequential(conv_bn(16, 32, 3, stride=2), nn.ReLU()),
        "residual": Residual(conv_bn(32, 32, 3), nn.ReLU(), conv_bn(32, 32, 3)),
        "down2": nn.Sequential(conv_bn(32, 64, 3, stride=2), nn.ReLU()),
        "depthwise": Residual(
            conv_bn(64, 128, 1),
            nn.ReLU(),
            conv_bn(128, 128, 3, groups=128),
            nn.ReLU(),
            conv_bn(128, 64, 1),
        ),
        "head": nn.Sequential(conv_bn(64, 96, 3), nn.ReLU()),
        "pool": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        "classifier": nn.Linear(96, 10),
    }
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model


def read_split(folder: Path, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    images = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    return (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28),
        np.frombuffer(labels, np.uint8, offset=8),
    )


def as_tensors(images: np.ndarray, labels: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(images) / 255, torch.tensor(labels).long()


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    steps = EPOCHS * -(-len(images) // BATCH)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for epoch in range(EPOCHS):
        for chosen in torch.randperm(len(images)).split(BATCH):
            batch = images[chosen]
            mirrored = torch.rand(len(batch), 1, 1, 1) < 0.5
            scores = model(torch.where(mirrored, batch.flip(3), batch))
            loss = nn.functional.cross_entropy(scores, labels[chosen])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1} of {EPOCHS}: last loss {loss.item():.3f}", flush=True)


def write_slice(folder: Path, images: np.ndarray, labels: np.ndarray) -> None:
    count = CALIBRATION_IMAGES
    files = {
        "train-images-idx3-ubyte.gz": struct.pack(">4i", 2051, count, 28, 28)
        + images[:count].tobytes(),
        "train-labels-idx1-ubyte.gz": struct.pack(">2i", 2049, count) + labels[:count].tobytes(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(gzip.compress(content, mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the embedded example.")
    parser.add_argument("source", type=Path, help="folder with the four Fashion-MNIST files")
    parser.add_argument("target", type=Path)
    arguments = parser.parse_args()

    training = read_split(arguments.source, "train")
    write_slice(arguments.target, *training)
    for path in arguments.source.glob("t10k-*.gz"):
        shutil.copyfile(path, arguments.target / path.name)

    torch.manual_seed(SEED)
    torch.use_deterministic_algorithms(True)
    torch.set_num_threads(2)
    model = network()
    train(model, *as_tensors(*training))

    model.eval()
    images, labels = as_tensors(*read_split(arguments.source, "t10k"))
    with torch.no_grad():
        predicted = torch.cat([model(batch).argmax(1) for batch in images.split(500)])
    print(f"top-1 on {len(labels)} test images: {(predicted == labels).float().mean():.2%}")
    torch.onnx.export(
        model,
        (images[:1],),
        arguments.target / "fashion_cnn.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
