"""Count the builds that `diagnose` takes for faults planted in the tests' double of TensorRT.

python benchmarks/diagnose.py [PLACES_OF_EACH_KIND]
"""

import sys
import tempfile
from importlib import import_module
from pathlib import Path
from statistics import mean

sys.path.append(str(Path(__file__).parents[1] / "tests"))
doubles, planted = import_module("doubles"), import_module("planted")


def builds_for(kind: str, seed: int) -> tuple[int, int]:
    """How many it took to name the nodes, and how many in all."""
    gpu = doubles.Gpu()
    sys.modules.update(doubles.modules(gpu, "11.4.0", "cuda-bindings"))
    precision, fault = planted.planted(kind, seed)
    gpu.faults = [fault]
    subject = planted.of_blocks()
    with tempfile.TemporaryDirectory() as folder:
        found = subject.search(precision, subject.trials(Path(folder)))
    if found.faults != [list(filter(None, (fault.node, fault.fused_with)))]:
        sys.exit(f"For {fault}, it named {found.faults}.")
    return found.builds_to_name, len(gpu.configs)


def print_row(title: str, counts: list[tuple[int, int]]) -> None:
    figures = (f"{max(each)} | {mean(each):.1f}" for each in zip(*counts, strict=True))
    print(f"| {title} | {len(counts)} | {' | '.join(figures)} |", flush=True)


def main() -> None:
    places = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    print("| Fault | Places | Most builds to name it | Mean | Most builds in all | Mean |")
    print("|---|---|---|---|---|---|")
    every = []
    for kind in planted.KINDS:
        counts = [builds_for(kind, seed) for seed in range(places)]
        print_row(kind, counts)
        every += counts
    print_row("all", every)


if __name__ == "__main__":
    main()
