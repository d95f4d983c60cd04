"""Check that the engines here give what their graphs gave, and time them.

    python check.py [ENGINE ...]

The exit status is 1 if an engine is missing, or is further from its graph than the limit.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from infer import HERE, Runner, checked

# Two runtimes round differently, so an engine may differ from its graph as much as that differs
# from FP32, or by chance up to about 1.4 times as much.
ALLOWANCE = 2.0
LEAST_LIMIT = 0.02
WARM_UP_RUNS = 50
TIMED_RUNS = 300


def distance(found: np.ndarray, wanted: np.ndarray, is_unordered: bool) -> float:
    """The relative error: of the values up to 1 or of the larger ones, whichever is worse.

    Together, a detector's pixels would hide its scores.
    """
    found, wanted = (np.asarray(each, float) for each in (found, wanted))
    if is_unordered:  # rows that a TopK picked change places at the least difference
        found, wanted = (np.sort(each, axis=min(1, each.ndim - 1)) for each in (found, wanted))
    errors = [0.0]
    for part in (np.abs(wanted) <= 1, np.abs(wanted) > 1):
        differing = part & (found != wanted)  # which leaves out an infinity that both have
        size = max(np.linalg.norm(wanted[part & np.isfinite(wanted)]), 1e-3 * part.sum() ** 0.5)
        errors.append(float(np.linalg.norm(found[differing] - wanted[differing]) / (size or 1)))
    return float(np.max(errors))


def inputs_of(sample: Any) -> dict[str, np.ndarray]:
    return {str(name): sample[f"input{place}"] for place, name in enumerate(sample["inputs"])}


def errors(runner: Runner, samples: list[Any]) -> list[tuple[float, float]]:
    """Each output's distance from the graph's over all the samples, and its limit."""
    found: dict[str, list[tuple[float, float]]] = {}
    for sample in samples:
        outputs = runner.run(inputs_of(sample))
        for place, name in enumerate(sample["outputs"]):
            expected, exact = sample[f"expected{place}"], sample[f"fp32{place}"]
            # The engine's batch may be larger, and then repeats the sample.
            own = outputs[name].ravel()[: expected.size].reshape(expected.shape)
            pair = (distance(each, expected, sample["unordered"][place]) for each in (own, exact))
            found.setdefault(name, []).append((next(pair), next(pair)))
    means = (np.mean(pairs, axis=0) for pairs in found.values())
    return [(error, max(ALLOWANCE * own, LEAST_LIMIT)) for error, own in means]


def timing(runner: Runner, sample: Any) -> str:
    cuda = runner.cuda
    inputs = inputs_of(sample)
    runner.run(inputs, usual_shape=True)
    events = [checked(cuda.cudaEventCreate()) for _ in range(2)]
    times = []
    for _ in range(WARM_UP_RUNS + TIMED_RUNS):
        checked(cuda.cudaEventRecord(events[0], runner.stream))
        runner.launch()
        checked(cuda.cudaEventRecord(events[1], runner.stream))
        checked(cuda.cudaEventSynchronize(events[1]))
        times.append(checked(cuda.cudaEventElapsedTime(*events)))
    for event in events:
        checked(cuda.cudaEventDestroy(event))
    median, slow = np.percentile(times[WARM_UP_RUNS:], [50, 99])
    batch = runner.context.get_tensor_shape(max(inputs, key=lambda name: inputs[name].ndim))[0]
    gpu = checked(cuda.cudaGetDeviceProperties(0)).name.decode()
    return (
        f"{median:.3f} ms for a batch of {batch}, and {slow:.3f} at the 99th percentile, by "
        f"TensorRT {runner.trt.__version__} on {gpu}, with plain launches and without copies"
    )


def passes(engine: Path, described: Any) -> bool:
    files = sorted((HERE / "samples" / engine.stem).glob("*.npz"))
    if not engine.is_file() or not files:
        print(f"{engine.name}: FAIL, {'not built; run `sh trtexec.sh`' if files else 'no samples'}")
        return False
    samples = [dict(np.load(file)) for file in files]
    with Runner(engine, described) as runner:
        found = errors(runner, samples)
        # NaN compares as false, and so fails.
        is_close = all(error <= limit for error, limit in found)
        error, limit = max(found, key=lambda pair: np.nan_to_num(pair[0] / pair[1], nan=np.inf))
        print(
            f"{engine.name}: {'pass' if is_close else 'FAIL'}, {error:.2g} from what "
            f"{samples[0]['runtime']} gave on {len(samples)} samples; the limit is {limit:.2g}"
        )
        print(f"  {timing(runner, samples[0])}")
    return is_close


def main() -> None:
    parser = argparse.ArgumentParser(description="Check and time the engines.")
    parser.add_argument("engines", type=Path, nargs="*", help="by default, all of this folder's")
    described = json.loads((HERE / "recipe.json").read_bytes())
    engines = parser.parse_args().engines or [HERE / f"{n}.engine" for n in described["engines"]]
    results = [passes(engine, described) for engine in engines]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    try:
        main()
    except (ImportError, OSError) as error:
        sys.exit(f"{error}. README.md says what this script needs.")
