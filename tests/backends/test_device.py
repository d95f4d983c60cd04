"""The contract of device memory. With `-m gpu` it needs a GPU, and no TensorRT."""

import numpy as np
import pytest

from narrowgauge import NarrowgaugeError
from narrowgauge.runner.cuda.cuda_bindings import CudaBindingsDevice
from narrowgauge.runner.cuda.device import Buffer
from narrowgauge.runner.cuda.pycuda import PycudaDevice

DEVICES = {"cuda-bindings": CudaBindingsDevice, "pycuda": PycudaDevice}


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def machine(request):
    return request.param


@pytest.fixture(params=DEVICES)
def device(request, machine, pretend):
    if machine == "double":
        pretend(None, request.param)
        return DEVICES[request.param]()
    try:
        return DEVICES[request.param]()
    except (NarrowgaugeError, ImportError, RuntimeError) as error:
        pytest.skip(f"needs a GPU and {request.param}: {error}")


def test_the_gpu_describes_itself(device):
    name, capability, cuda = device.gpu()
    assert name.isprintable()
    assert name
    assert capability >= 50
    assert cuda >= 11000


def test_bytes_cross_two_streams_in_order_and_only_as_many_as_asked(device):
    content = np.random.default_rng(0).integers(1, 255, 2**22, np.uint8)
    with device:
        source, target = device.buffer(content.size), device.buffer(content.size)
        source.host[:], target.host[:] = content, 0
        up, down, uploaded, done = device.stream(), device.stream(), device.event(), device.event()
        assert 0 != up.handle != down.handle
        device.upload(source, content.size, up)
        device.record(uploaded, up)
        device.hold_until(down, uploaded)
        device.download(Buffer(target.host, source.address), content.size - 5, down)
        device.record(done, down)
        device.wait_for(done)
        found = target.host.copy()
        assert 0 <= device.milliseconds(uploaded, done) < np.inf
    assert np.array_equal(found, [*content[:-5], 0, 0, 0, 0, 0])


def test_captured_work_runs_at_each_launch_and_not_before(device):
    with device:
        source, target, stream = device.buffer(64), device.buffer(64), device.stream()
        mirror = Buffer(target.host, source.address)
        source.host[:] = 7
        device.upload(source, 64, stream)
        device.synchronise()
        with device.captured(stream, lambda: device.download(mirror, 64, stream)) as replay:
            assert (replay is None) == isinstance(device, PycudaDevice)
            for value in (8, 9) if replay else ():
                source.host[:], target.host[:] = value, 0
                device.upload(source, 64, stream)
                device.synchronise()
                assert not target.host.any()
                replay()
                device.synchronise()
                assert (target.host == value).all()


def test_an_error_with_work_queued_frees_everything(device):
    def fail():
        with device:
            device.upload(device.buffer(2**20), 2**20, device.stream())
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with type(device)() as again:
        assert again.buffer(16).host.size == 16
