from dataclasses import asdict
from fnmatch import fnmatchcase

from narrowgauge.backends.session import RUNTIME
from narrowgauge.data.batch_stream import StoredSamples
from narrowgauge.evaluation.layer_table import layers_csv
from narrowgauge.common.files import write_text
from narrowgauge.common.graphs import load_graph
from narrowgauge.placement.layers import Layer, weighted_layers
from narrowgauge.configuration import paths
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.configuration.schema import Settings
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.sensitivity import sensitivities


def _float_precision(layer: Layer, scheme: Scheme, resolved: Settings) -> str:
    """Only the user's own choice is "excluded", and not a layer where INT8 does not pay."""
    if layer.name in scheme.kept_in_fp16:
        return "fp16"
    is_named = any(layer.name == p or fnmatchcase(layer.name, p) for p in resolved["exclude"])
    if is_named or layer.node.op_type in resolved["exclude_types"]:
        return "excluded"
    return str(resolved["float_type"])


def run(resolved: Settings) -> None:
    model, scheme = load_graph(paths.graph("fp32")), Scheme.load(paths.SCHEME)
    samples = StoredSamples(paths.BATCHES / "calibration")
    rows = range(max(0, len(samples) - resolved["samples"]), len(samples))
    measured = sensitivities(model, scheme, samples, rows) if rows else {}
    costs = read_receipt(paths.IMPORTED)["multiply_accumulates"]
    table = []
    # A model that came quantised has no scheme of ours, and so no rows.
    for layer in weighted_layers(model.graph) if scheme.layers else ():
        row: dict[str, object] = {
            "layer": layer.name,
            "type": layer.node.op_type,
            "precision": _float_precision(layer, scheme, resolved),
            "multiply_accumulates": costs[layer.name],
            "samples": len(rows),
            "runtime": RUNTIME,
        }
        if weights := scheme.layers.get(layer.name):
            low, high = scheme.grids[weights.tensor].extent()
            row.update(asdict(measured[layer.name]) if rows else {}, precision="int8")
            row.update(range_low=low, range_high=high, techniques=" ".join(weights.techniques))
        table.append(row)
    write_text(paths.LAYERS, layers_csv(table))
