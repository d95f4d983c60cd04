"""Timing an engine's runs by CUDA events."""

from collections.abc import Callable

import numpy as np

from narrowgauge.backends.gpu.device import Device, Stream

WARM_UP_RUNS = 50
TIMED_RUNS = 300


def _milliseconds(device: Device, stream: Stream, launch: Callable[[], None]) -> np.ndarray:
    start = device.event()
    end = device.event()
    times = []
    for _ in range(WARM_UP_RUNS + TIMED_RUNS):
        device.record(start, stream)
        launch()
        device.record(end, stream)
        device.wait_for(end)
        times.append(device.milliseconds(start, end))
    return np.array(times[WARM_UP_RUNS:])


def time_runs(
    device: Device, stream: Stream, enqueue: Callable[[], None], *, capturable: bool
) -> tuple[np.ndarray, str]:
    """Each run's milliseconds, and how the runs were launched.

    Launching kernels one by one can take longer than running them, which hides what INT8 gains on
    a small model. A CUDA graph launches them all at once.
    """
    if capturable:
        with device.captured(stream, enqueue) as replay:
            if replay:
                return _milliseconds(device, stream, replay), "cuda_graph"
    return _milliseconds(device, stream, enqueue), "plain_launches"
