"""`model=darknet`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import onnx_ir as ir
from annotated_types import Gt

from narrowgauge.common.files import existing
from narrowgauge.common.setting_types import Location
from narrowgauge.models.darknet.cfg import read_cfg
from narrowgauge.models.darknet.graph import to_onnx
from narrowgauge.models.darknet.network import read_network
from narrowgauge.models.darknet.weights import read_weights
from narrowgauge.models.source import ModelSource


@dataclass(frozen=True)
class Darknet(ModelSource):
    cfg: Location
    weights: Location
    epsilon: Annotated[float, Gt(0)] = 1e-5

    def local_files(self) -> Iterator[Path]:
        cfg = existing(self.cfg, "model.cfg")
        read_network(cfg)
        yield cfg
        yield existing(self.weights, "model.weights")

    def recipe(self) -> tuple[str, dict[str, Any]]:
        net = read_cfg(existing(self.cfg, "model.cfg"))[0]
        return "yolo_letterbox" if net.number("letter_box", 0) else "yolo", {}

    def load(self, fetched: Path) -> ir.Model:
        layers = read_network(Path(self.cfg))
        return to_onnx(layers, read_weights(Path(self.weights), layers), self.epsilon)
