"""Every name in the doubles, and so every name that the product uses, is in the real bindings."""

import json
import os
import sys
from pathlib import Path

import doubles
import pytest
from helpers import run

# Where tools/fetch_bindings.py puts the bindings of other versions, with stand-in libraries.
FETCHED = Path(sys.prefix) / "bindings"
CHECK = """
import functools, importlib, json, sys
module, missing = importlib.import_module(sys.argv[1]), []
for name in json.loads(sys.argv[2]):
    try:
        functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        missing.append(name)
print(json.dumps(missing))
"""


def names(owner, prefix=""):
    members = getattr(owner, "__members__", None) or vars(owner)
    for name, member in members.items():
        if not name.startswith("_"):
            yield prefix + name
            if isinstance(member, type):
                yield from names(member, f"{prefix}{name}.")


def missing(real, double):
    listed = [*names(double), "no_such_name"]
    assert len(listed) > 20
    return json.loads(run(sys.executable, "-c", CHECK, real, json.dumps(listed)).splitlines()[-1])


def use_fetched(name, monkeypatch):
    if not (FETCHED / name).is_dir():
        pytest.skip(f"needs the bindings of {name}; run tools/fetch_bindings.py")
    monkeypatch.setenv("PYTHONPATH", str(FETCHED / name))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(FETCHED / name / "lib"), prepend=os.pathsep)


@pytest.mark.parametrize("version", doubles.VERSIONS)
def test_tensorrt(version, monkeypatch):
    name, real = doubles.VERSIONS[version], "tensorrt_bindings"
    if name == "tensorrt_rtx":
        real = pytest.importorskip(name).__name__
    else:
        use_fetched(version, monkeypatch)
    assert missing(real, doubles.modules(doubles.Gpu(), version, None)[name]) == ["no_such_name"]


def test_cuda_bindings():
    name = pytest.importorskip("cuda.bindings.runtime").__name__
    assert missing(name, doubles.modules(doubles.Gpu(), None, "cuda-bindings")[name]) == [
        "no_such_name"
    ]


def test_the_graph_calls_take_as_many_arguments_as_we_give():
    """A name can exist and take other arguments. The bindings' docstrings give the signatures."""
    cuda = pytest.importorskip("cuda.bindings.runtime")
    counts = {
        "cudaStreamBeginCapture": 2,
        "cudaStreamEndCapture": 1,
        "cudaGraphInstantiateWithFlags": 2,
        "cudaGraphLaunch": 2,
        "cudaGraphDestroy": 1,
        "cudaGraphExecDestroy": 1,
    }
    signatures = {name: getattr(cuda, name).__doc__.partition("\n")[0] for name in counts}
    assert {name: line.count(",") + 1 for name, line in signatures.items()} == counts


def test_rtx_takes_a_runtime_config_for_a_context():
    trt = pytest.importorskip("tensorrt_rtx")
    assert "runtime_config: " in trt.ICudaEngine.create_execution_context.__doc__
    assert trt.IRuntimeConfig.dynamic_shapes_kernel_specialization_strategy.fset


def test_pycuda(monkeypatch):
    if run(sys.executable, "-c", "try: import pycuda.driver\nexcept ImportError: print('absent')"):
        use_fetched("pycuda", monkeypatch)
    double = doubles.modules(doubles.Gpu(), None, "pycuda")["pycuda.driver"]
    assert missing("pycuda.driver", double) == ["no_such_name"]
