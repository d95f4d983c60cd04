"""What every command and stage gets from `reporting`: no secret is shown, and no litter is left."""

import logging
import os
import signal
import subprocess
import sys
from urllib.parse import quote

import psutil
import pytest
from helpers import sha256
from hypothesis import given
from hypothesis import strategies as st
from projects import narrowgauge

from narrowgauge.common import secrets
from narrowgauge.common.console import reporting, run_relayed
from narrowgauge.common.download import download
from narrowgauge.common.secrets import hide_variables, holds_secret, without_secrets

SECRET = "S3ntinel-Value-77"
ADDRESSES = [
    "https://me:{}@host.example/m.onnx",
    "https://{}@host.example/m.onnx",
    "https://{}:x-oauth-basic@host.example:8443/m.onnx",
    "ssh://me:{}@host.example/store",
    "https://host.example/m.onnx?token={}",
    "https://host.example/m.onnx?download=true&X-Amz-Expires=60&X-Amz-Signature={}",
    "https://host.example?sv=2024&sig={}&sp=r",
]


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", {})


@given(st.sampled_from(ADDRESSES), st.text("aZ9/+=@&#%. '", max_size=12))
def test_an_address_loses_its_secret_and_keeps_its_host(address, middle):
    typed = address.format(quote(f"Begin7{middle}7End", safe=""))
    shown = without_secrets(f"cannot fetch '{typed}': 403")
    assert holds_secret(typed)
    assert not any(part in shown for part in ("Begin7", "7End"))
    assert "host.example" in shown
    assert shown.endswith("': 403")


@pytest.mark.parametrize(
    "text",
    [
        "https://host.example/m.onnx?download=true",
        "https://host.example/uc?export=download&id=1AbCdEfGhIjKlMnOpQrStUv",
        "https://host.example:8080/a@b/m.onnx",
        "https://me:${oc.env:T}@host.example/m.onnx?sig=${oc.env:S}",
        "git+ssh://git@host.example/a/b@main",
        "ssh://me@orin",
        "/images/what?.png",
    ],
)
def test_what_is_no_secret_stays(text):
    assert without_secrets(text) == text
    assert not holds_secret(text)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("model.api_key", "abcdefgh", True),
        ("dataset.password", "pw", True),
        ("model.path", "https://me:a/b@c@host.example/m.onnx", True),
        ("model.name", "hf_" + "aB3" * 11, True),
        ("model.api_key", "${oc.env:KEY}", False),
        ("dataset.label_key", "labels", False),
        ("model.inputs.mask_token", "zeros", False),
        ("ask_password", "true", False),
    ],
)
def test_which_settings_are_credentials(key, value, expected):
    assert holds_secret(value, key) == expected


@pytest.mark.parametrize("value", [SECRET, f"https://host.example/{SECRET}/m.onnx"])
def test_a_variable_in_an_address_is_shown_by_name(monkeypatch, value):
    url = f"https://host.example/{SECRET}/m.onnx"
    monkeypatch.setenv("PLACE", value)
    hide_variables(["PLACE"], {"model": {"path": url}})
    assert without_secrets(url) == url.replace(value, "${PLACE}")


def test_every_way_out_is_redacted(monkeypatch, capfd):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setenv("SORT_KEY", "accuracy")
    child = "import os, sys; print(os.environ['HF_TOKEN'], file=sys.stderr); sys.exit(3)"
    with reporting():
        print("accuracy", SECRET)
        print(*SECRET, sep="", file=sys.stderr)
        sys.stdout.buffer.write(f"{SECRET}\n".encode())
        logging.getLogger("narrowgauge.any").warning("%s", SECRET)
        assert run_relayed([sys.executable, "-c", child], sys.stderr) == 3
        print(SECRET, end="")
    hidden = "${HF_TOKEN}"
    out, err = capfd.readouterr()
    assert out == f"accuracy {hidden}\n{hidden}\n{hidden}"
    assert err == f"{hidden}\nwarning: {hidden}\n{hidden}\n"


def test_a_traceback_is_redacted():
    script = (
        "import sys\n"
        "from narrowgauge.common.console import reporting\n"
        "with reporting(sys.argv):\n"
        "    raise ValueError(sys.argv[1].partition('=')[2])"
    )
    command = [sys.executable, "-c", script, f"model.api_key={SECRET}"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert said.endswith("ValueError: (hidden)\n")


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize(
    "command", ["{}", "lint m.onnx --batch={}", "lint m.onnx {}", "inspect {}", "quantize a b {}"]
)
def test_a_mistyped_command_shows_no_secret(command, address):
    said = narrowgauge(*command.format(address.format(SECRET)).split(), status=None)
    assert "rror" in said
    assert SECRET not in said


def test_a_failed_download_shows_no_secret(server, capsys):
    url = f"{server.url}/m.onnx?sig={SECRET}".replace("//", f"//me:{SECRET}@")
    with pytest.raises(SystemExit), reporting():
        download([url], sha256(b""), "model.checksum")
    said = capsys.readouterr().err
    assert server.requests == [f"/m.onnx?sig={SECRET}"]
    assert "404" in said
    assert SECRET not in said


# Each level keeps a temporary folder and starts the next, as a command starts DVC, and DVC a stage.
NESTED = """
import os, subprocess, sys, tempfile, time
from narrowgauge.common.console import reporting
with reporting(), tempfile.TemporaryDirectory():
    if depth := int(sys.argv[1]):
        subprocess.run([sys.executable, __file__, str(depth - 1)])
    print(os.getpid())
    time.sleep(60)
"""


@pytest.mark.parametrize(
    ("number", "ignored"),
    [
        (signal.SIGINT, None),
        (signal.SIGHUP, None),
        (signal.SIGTERM, signal.SIGHUP),
        (signal.SIGTERM, signal.SIGINT),
    ],
)
def test_a_signal_leaves_no_file_and_no_process(tmp_path, number, ignored):
    def as_a_shell_would():
        for each in (signal.SIGINT, signal.SIGHUP):
            signal.signal(each, signal.SIG_IGN if each == ignored else signal.SIG_DFL)

    (script := tmp_path / "nested.py").write_text(NESTED)
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, script, "2"],
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        preexec_fn=as_a_shell_would,
    ) as outer:
        innermost = psutil.Process(int(outer.stdout.readline()))
        assert len(list(scratch.iterdir())) == 3
        for each in filter(None, (ignored, number, number)):
            outer.send_signal(each)
        assert outer.wait() == 128 + number
    assert not innermost.is_running()
    assert list(scratch.iterdir()) == []
