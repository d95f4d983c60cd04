"""The runner behind a real OpenSSH server: what it sends, what it keeps, and each way to fail."""

import fcntl
import logging
import os
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from helpers import RESIDUAL, imported, noise, outputs_for, refused, residual_weights
from manual import documented
from ssh_server import bare_python, python_with_gpu, script

from narrowgauge.backends import sample_chunks
from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.engine_build import build_engine
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.commands.doctor import findings
from narrowgauge.common.graphs import save_graph
from narrowgauge.data.stored.stored_samples import StoredFeeds
from narrowgauge.devices.device import SshDevice
from narrowgauge.devices.ssh_link import ssh_link
from narrowgauge.runner.lock import LOCK
from narrowgauge.runner.machine import ModelFile
from narrowgauge.runner.readings.reading import Reading

SAMPLES = noise(50, 3, 8, 8)
SAMPLE_BYTES = SAMPLES[0].nbytes


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_chunks, "_CHUNK_BYTES", 5 * SAMPLE_BYTES)
    model = imported(RESIDUAL, **residual_weights())
    save_graph(model, tmp_path / "m.onnx")
    return model


@pytest.fixture
def device(sent, model, tmp_path):
    return SshDevice(host="orin", python=sys.executable, folder=str(tmp_path / "there"))


def chunks():
    return SampleChunks(StoredFeeds({"x": SAMPLES}), range(len(SAMPLES)))


def batches(link, path):
    return link.run(ModelFile(path, batch=8), chunks(), Reading())


def scores(device, path, library="onnxruntime"):
    with ssh_link(device, library) as link:
        return np.concatenate([outputs["y"] for _, outputs in batches(link, path)])


def kept(tmp_path):
    return sorted((tmp_path / "there/narrowgauge-files").iterdir())


def samples_in(content):
    return sum(sample.tobytes() in content for sample in SAMPLES)


@pytest.mark.parametrize(("name", "host"), [("jetpack5", "orin"), ("jetpack6", "jumped")])
def test_a_bare_python_gives_the_graphs_outputs_and_times(device, model, tmp_path, name, host):
    device = replace(device, python=str(bare_python(name)), host=host)
    graph = tmp_path / "m.onnx"
    np.testing.assert_allclose(scores(device, graph), outputs_for(model, SAMPLES)["y"], atol=1e-4)
    with ssh_link(device, "onnxruntime") as link:
        timing = link.time({"fp32": ModelFile(graph, batch=8)}, chunks())["fp32"]
    assert link.machine.runtime.startswith("onnxruntime 1.1")
    assert (timing.timed_with, timing.batch, len(timing.rounds_ms)) == ("wall_clock", 8, 10)
    assert sum(layer.ms for layer in timing.layers) > 0
    assert not [path for path in kept(tmp_path) if "partial" in path.name]


def test_only_what_is_missing_or_damaged_is_sent_again(device, sent, tmp_path):
    graph = tmp_path / "m.onnx"
    first = scores(device, graph)
    content = sent()
    assert (samples_in(content), graph.read_bytes() in content) == (50, True)
    assert np.array_equal(scores(device, graph), first)
    content = sent()
    assert (samples_in(content), graph.read_bytes() in content) == (0, False)

    gone, cut = [path for path in kept(tmp_path) if samples_in(path.read_bytes())][:2]
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:-9])
    assert np.array_equal(scores(device, graph), first)
    assert samples_in(sent()) == 10


def test_the_folder_stays_within_its_bound_and_loses_nothing_of_the_users(device, sent, tmp_path):
    graph = tmp_path / "m.onnx"
    whole = scores(device, graph)
    theirs = tmp_path / "there/narrowgauge-files/notes.txt"
    theirs.write_text("mine")
    bound = graph.stat().st_size + 30 * SAMPLE_BYTES
    small = replace(device, most_gb=bound / 1e9)
    for _ in range(2):
        sent()
        assert np.array_equal(scores(small, graph), whole)
        assert sum(path.stat().st_size for path in kept(tmp_path) if path != theirs) <= bound
    assert 0 < samples_in(sent()) < 50
    assert theirs.read_text() == "mine"
    with refused("On orin", "device.most_gb"):
        scores(replace(device, most_gb=1e-9), graph)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"host": "closed"}, ("cannot be reached", "Connection refused")),
        ({"host": "stranger"}, ("asks for a password", "ssh-copy-id stranger")),
        ({"host": "unknown"}, ("host key", "`ssh unknown` once")),
        ({"python": "no such python"}, ("could not start the runner", "device.python")),
        ({"python": "-c"}, ("could not start the runner", "-c: ")),
        ({"folder": "/dev/null/x"}, ("On orin", "device.folder")),
    ],
)
def test_a_device_that_cannot_be_used_gets_one_error(device, tmp_path, changed, words):
    with refused(*words):
        scores(replace(device, **changed), tmp_path / "m.onnx")


def test_a_host_is_never_an_option_and_its_key_is_always_checked():
    command = SshDevice(host="-V 'a b'").launcher()
    assert command[-2:] == ["--", "-V 'a b'"]
    assert not [word for word in command if "hostkey" in word.lower() or "known" in word.lower()]


def test_odd_paths_stay_text_and_a_chatty_login_does_no_harm(device, model, tmp_path):
    odd = tmp_path / """-a b'c" $HOME `id`; d"""
    python = script(odd / "python", f'printf "Welcome"; exec {sys.executable} "$@"')
    found = scores(replace(device, python=str(python), folder=str(odd)), tmp_path / "m.onnx")
    np.testing.assert_allclose(found, outputs_for(model, SAMPLES)["y"], atol=1e-4)
    assert len(list((odd / "narrowgauge-files").iterdir())) == 11


def test_what_the_device_lacks_is_named(device, tmp_path):
    with refused("On orin", "has no TensorRT", "backend=onnxruntime"):
        scores(replace(device, python=str(bare_python("jetpack5"))), tmp_path / "m.onnx", "auto")
    no_packages = script(tmp_path / "python", f'exec {sys.executable} -S "$@"')
    with refused("No module named 'numpy'", "has NumPy"):
        scores(replace(device, python=str(no_packages)), tmp_path / "m.onnx")


def test_a_full_disk_is_named_and_leaves_no_part_of_a_file(device, tmp_path):
    limited = script(tmp_path / "python", f'ulimit -f 1; exec {sys.executable} "$@"')
    with refused("On orin", "The disk is full", "device.folder"):
        scores(replace(device, python=str(limited)), tmp_path / "m.onnx")
    assert kept(tmp_path) == []


def test_after_a_dropped_link_the_next_run_sends_only_the_rest(device, sent, model, tmp_path):
    def run_and_drop():
        with ssh_link(device, "onnxruntime") as link:
            # One sample at a time, since the device takes several batches ahead.
            for done, _ in enumerate(link.run(ModelFile(tmp_path / "m.onnx"), chunks(), Reading())):
                if done == 23:
                    link._connection._process.terminate()

    with refused("orin", "goes on from what was finished"):
        run_and_drop()
    sent()
    found = scores(device, tmp_path / "m.onnx")
    np.testing.assert_allclose(found, outputs_for(model, SAMPLES)["y"], atol=1e-4)
    assert 0 < samples_in(sent()) <= 25


def test_a_second_run_waits_for_the_first(device, tmp_path, caplog, monkeypatch):
    waits = threading.Event()
    caplog.set_level(logging.INFO)
    # Every test shares this handler, so the filter must go again.
    notices = [lambda record: "waiting for another" in record.getMessage() and waits.set()]
    monkeypatch.setattr(caplog.handler, "filters", notices)
    second = threading.Thread(
        target=scores, args=(replace(device, folder=str(tmp_path / "other")), tmp_path / "m.onnx")
    )
    with ssh_link(device, "onnxruntime"):
        waits.clear()
        second.start()
        assert waits.wait(120)
        assert not (tmp_path / "other").exists()
        handle = os.open(LOCK, os.O_RDONLY)
        with pytest.raises(BlockingIOError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(handle)
    second.join()
    assert (tmp_path / "other").exists()


def built_on(device, tmp_path, setup="", **settings):
    device = replace(device, python=str(python_with_gpu(tmp_path / "site", setup=setup)))
    with ssh_link(device, "auto") as link:
        return build_engine(
            link, BuildSettings(**settings), tmp_path / "m.onnx", tmp_path, tmp_path
        )


def test_a_build_that_fails_or_hangs_is_told_and_one_that_ended_is_kept(device, tmp_path):
    with refused("on Orin (SM87", "no implementation for node stem", "m-build.log"):
        built_on(device, tmp_path, "gpu.failing['build'] = 0")
    hanging = "import time; gpu.while_building = lambda: time.sleep(600)"
    with refused("On orin", "has not finished a build", "backend.build_minutes"):
        built_on(device, tmp_path, hanging, build_minutes=0.005)
    assert not (tmp_path / "m.engine").exists()
    assert built_on(device, tmp_path).precisions["body"] == "fp32"
    assert built_on(device, tmp_path, "gpu.failing['build'] = 0").evidence == "engine inspector"


def test_doctor_looks_at_the_device(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = documented("docs/devices.md", "narrowgauge doctor").split()[2:]
    python = python_with_gpu(tmp_path / "site", "8.6.1")
    found = dict(findings([*settings, f"device.python={python}"]))
    assert (found["tensorrt"], found["GPU"][:10]) == ("8.6.1", "Orin (SM87")
    assert found["test engine"].startswith("ran")
    found = dict(
        findings([*settings, f"device.python={bare_python('jetpack5')}", "backend=onnxruntime"])
    )
    assert found["python"].startswith("3.8.")
    assert found["test graph"].startswith("ran")
