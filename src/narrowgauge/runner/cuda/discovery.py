"""Finding a GPU through whichever CUDA package is installed."""

from __future__ import annotations

from ..errors import NarrowgaugeError
from ..host import driver_release
from .cuda_bindings import CudaBindingsDevice
from .device import CudaDevice, Gpu
from .pycuda import PycudaDevice

_PACKAGES = {"cuda-bindings": CudaBindingsDevice, "pycuda": PycudaDevice}


def open_device() -> CudaDevice:
    reasons = []
    for package, device in _PACKAGES.items():
        try:
            return device()
        except ModuleNotFoundError:
            continue
        # Without a driver, pycuda fails at import, and some cuda-bindings at their first call.
        except (NarrowgaugeError, ImportError, RuntimeError) as error:
            reasons.append(f"{package}: {str(error).partition('. ')[0]}")
    reason = "; ".join(reasons) or (
        "to look for one, run `pip install cuda-bindings`, in the version of the machine's CUDA"
    )
    raise NarrowgaugeError(f"no GPU was found ({reason})")


def find_gpu() -> Gpu | str:
    """The GPU, or why there is none."""
    try:
        name, capability, cuda = open_device().gpu()
    except NarrowgaugeError as error:
        return str(error)
    return Gpu(
        name, capability, f"{driver_release()} for CUDA {cuda // 1000}.{cuda % 1000 // 10}".strip()
    )
