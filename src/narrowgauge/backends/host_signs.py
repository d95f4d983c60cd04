"""What the machine says of its NVIDIA driver and GPUs, without loading CUDA."""

import os
from pathlib import Path

from narrowgauge.runner.host import driver_release

# Set where there is no route to the project's device, as in CI.
OFFLINE_VARIABLE = "NARROWGAUGE_OFFLINE"


def host_signs() -> list[str]:
    """Cheap signs of the machine's state, which change whenever CUDA might find another GPU."""
    variables = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH", OFFLINE_VARIABLE)
    boot = Path("/proc/sys/kernel/random/boot_id")
    return [
        driver_release(),
        boot.read_text() if boot.exists() else "",
        *sorted(path.name for path in Path("/dev").glob("nvidia[0-9]*")),
        *(f"{name}={os.environ.get(name)}" for name in variables),
    ]
