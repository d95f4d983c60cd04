"""A few samples with the outputs that an engine should give, for `check.py` on the target."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.feeds import Feed, as_inputs, repeated_to
from narrowgauge.common.graphs import name_of

SAMPLE_COUNT = 3
FORMAT_VERSION = 1


def save_samples(folder: Path, graph: ir.Model, reference: ir.Model, feeds: Sequence[Feed]) -> None:
    """A file for each sample, with its inputs, and the outputs of `graph` and of `reference`.

    Arrays go by number, since a tensor's own name may be any text.
    """
    sessions = {"expected": Session(graph), "fp32": Session(reference)}
    session = sessions["expected"]
    outputs = list(map(name_of, graph.graph.outputs))
    folder.mkdir(parents=True)
    for index, feed in enumerate(feeds):
        inputs = as_inputs(repeated_to(feed, session.fixed_batch or 1), session.inputs)
        arrays = {f"input{place}": array for place, array in enumerate(inputs.values())}
        for kind, each in sessions.items():
            found = each.run_once(feed)
            arrays |= {f"{kind}{place}": found[name] for place, name in enumerate(outputs)}
        np.savez_compressed(
            folder / f"{index}.npz",
            allow_pickle=False,
            format_version=FORMAT_VERSION,
            runtime=RUNTIME,
            inputs=list(inputs),
            outputs=outputs,
            unordered=[name in session.facts.selected for name in outputs],
            **arrays,
        )
