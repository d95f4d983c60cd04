"""Fetch what the tests check our names against, and the bare Pythons that stand for devices.

Those are classic TensorRT's bindings, pycuda and Triton's schema.

The bindings are small, and the libraries behind them take gigabytes or a driver. Empty stand-ins
for those are enough to import the bindings and list their names. This needs x86-64 Linux and a C
compiler; pycuda, which has no wheel, and the Pythons also need micromamba.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

TENSORRT = {
    "8.6.1": "tensorrt-bindings==8.6.1",
    "10.0.1": "tensorrt-cu12-bindings==10.0.1",
    "10.16.1": "tensorrt-cu12-bindings==10.16.1.11",
    "11.4.0": "tensorrt-cu13-bindings==11.4.0.106",
}
TRITON = "tritonclient==2.75.0"  # it holds the schema of config.pbtxt
# As JetPack 5 and 6 have them, with ONNX Runtime in TensorRT's place, and a NumPy that it takes.
DEVICES = {
    "jetpack5": ("3.8", ["numpy==1.20.3", "onnxruntime==1.16.3", "pillow==7.0.0"]),
    "jetpack6": ("3.10", ["numpy==1.21.5", "onnxruntime==1.19.2", "pillow==9.0.1"]),
}
PYTHON = "{}.{}".format(*sys.version_info)
NVIDIA_SYMBOL = re.compile(r" U (cu[A-Zr]\w+|create\w+|get[A-Z]\w+|initLib\w+|_ZN\d+nv\w+)")
NVIDIA_LIBRARY = re.compile(r"\[(lib(?:nv|cu)\S+)\]")


def output(*command: object, text: str | None = None) -> str:
    words = list(map(str, command))
    return subprocess.run(words, input=text, text=True, check=True, stdout=subprocess.PIPE).stdout


def from_pip(package: str, folder: Path) -> None:
    output(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, package)


def pycuda_from_conda(folder: Path) -> None:
    build = f"py{PYTHON.replace('.', '')}*"
    packages = (
        f"pycuda=2025.1.1={build}",
        f"libboost-python=1.86={build}",
        "libboost=1.86",
        "libstdcxx",
    )
    output("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "--no-deps", *packages)
    (folder / f"lib/python{PYTHON}/site-packages/pycuda").rename(folder / "pycuda")


def bare_python(name: str, python: str, packages: list[str]) -> None:
    """An interpreter with only what a device has."""
    folder = Path(sys.prefix) / "devices" / name
    if (folder / "finished").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    output(
        "micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"python={python}", "pip"
    )
    install = ("install", "-q", "--no-deps", "--only-binary=:all:")
    output(folder / "bin/python", "-m", "pip", *install, *packages)
    (folder / "finished").touch()


def fetch(name: str, install: Callable[[Path], None]) -> None:
    folder = Path(sys.prefix) / "bindings" / name
    if folder.exists():
        return
    unfinished = folder.with_name(f"{name}.partial")
    shutil.rmtree(unfinished, ignore_errors=True)
    install(unfinished)
    (binding,) = [*unfinished.glob("*/tensorrt.so"), *unfinished.glob("pycuda/_driver*.so")]
    symbols = NVIDIA_SYMBOL.findall(output("nm", "--dynamic", binding))
    source = "".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in symbols)
    (unfinished / "lib").mkdir(exist_ok=True)
    for library in NVIDIA_LIBRARY.findall(output("readelf", "--dynamic", binding)):
        target = unfinished / "lib" / library
        output("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", target, text=source)
    unfinished.rename(folder)


def main() -> None:
    for version, package in TENSORRT.items():
        fetch(version, partial(from_pip, package))
    if not (triton := Path(sys.prefix) / "bindings/triton").exists():
        from_pip(TRITON, triton)
    if shutil.which("micromamba"):
        fetch("pycuda", pycuda_from_conda)
        for name, (python, packages) in DEVICES.items():
            bare_python(name, python, packages)


if __name__ == "__main__":
    main()
