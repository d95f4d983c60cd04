"""Strict stand-ins for TensorRT and CUDA, which compute through ONNX Runtime and fail on misuse.

They have only the names that the product uses, under the real names, so that test_bindings.py can
check each against the real bindings.
"""

from doubles.cuda import cuda_bindings, pycuda_driver
from doubles.faults import Fault
from doubles.gpu import Gpu, Misuse, Recording
from doubles.tensorrt import VERSIONS, tensorrt

__all__ = ["VERSIONS", "Fault", "Gpu", "Misuse", "Recording", "modules"]


def modules(gpu, version, package):
    """Entries for `sys.modules`, where `None` is a module that is not installed."""
    entries = dict.fromkeys(["tensorrt", "tensorrt_rtx", "pycuda.driver"])
    entries.update(dict.fromkeys(["cuda.bindings.runtime", "cuda.cudart"]))
    if version:
        module = tensorrt(gpu, version)
        entries[module.__name__] = module
    if package == "cuda-bindings":
        entries["cuda.bindings.runtime"] = cuda_bindings(gpu)
    if package == "cuda-python":
        entries["cuda.cudart"] = cuda_bindings(gpu)
    if package == "pycuda":
        entries["pycuda.driver"] = pycuda_driver(gpu)
    return entries
