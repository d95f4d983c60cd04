"""The stage that measures the error of each layer, and writes `metrics/layers.csv`."""

from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase

from narrowgauge.backends.session import RUNTIME
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.files import write_text
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import FALLBACK
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.comparison import Comparison
from narrowgauge.evaluation.layer_table import layers_csv
from narrowgauge.evaluation.task import Truth
from narrowgauge.pipeline.receipts import read_receipt
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.placement.layers import Layer, weighted_layers
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.sensitivity import sensitivities


@dataclass(frozen=True, kw_only=True)
class RankSettings(DecodingSettings):
    precision: str  # whose layers are ranked
    samples: int
    float_type: str
    exclude: tuple[str, ...]
    exclude_types: tuple[str, ...]


def _float_precision(layer: Layer, scheme: Scheme, settings: RankSettings) -> str:
    """What the table says of a layer in float. Only the user's own choice is "excluded"."""
    if layer.name in scheme.kept_in_fp16:
        return FALLBACK
    is_named = any(layer.name == p or fnmatchcase(layer.name, p) for p in settings.exclude)
    if is_named or layer.node.op_type in settings.exclude_types:
        return "excluded"
    return settings.float_type


def run(settings: RankSettings) -> None:
    model = load_graph(paths.IMPORTED_GRAPH)
    scheme = Scheme.load(paths.scheme(settings.precision))
    manifest = Manifest.load(paths.BATCHES / "calibration")
    samples = stored_feeds(manifest, input_specs(model.graph))
    rows = range(max(0, len(samples) - settings.samples), len(samples))
    measured = {}
    if rows and scheme.layers:
        comparison = Comparison(model, samples, rows, settings.decoding(), Truth(manifest))
        measured = sensitivities(model, scheme, comparison)
    imported = read_receipt(paths.IMPORTED)
    table = []
    # A model that came quantised has no scheme of ours, and so no rows.
    is_given = imported["given_precision"] == settings.precision
    for layer in () if is_given else weighted_layers(model.graph):
        row: dict[str, object] = {
            "layer": layer.name,
            "type": layer.node.op_type,
            "precision": _float_precision(layer, scheme, settings),
            "multiply_accumulates": imported["multiply_accumulates"][layer.name],
            "samples": len(rows),
            "runtime": RUNTIME,
        }
        if weights := scheme.layers.get(layer.name):
            low, high = scheme.grids[weights.tensor].extent()
            row["precision"] = weights.number_format.name
            row.update(asdict(measured[layer.name]) if rows else {})
            row.update(range_low=low, range_high=high, techniques=" ".join(weights.techniques))
        table.append(row)
    write_text(paths.LAYERS, layers_csv(table))
