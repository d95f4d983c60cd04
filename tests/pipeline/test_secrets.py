"""No credential reaches a cached file, a log or a report."""

from pathlib import Path

import pytest
from helpers import run, sha256
from projects import change, failed_repro, narrowgauge, repro

from narrowgauge.common.secrets import without_secrets

TOKEN = "t0ps3cret-value"
OWN_METHOD = """
from dataclasses import dataclass
from narrowgauge.targets import RangeMethod

@dataclass
class Licensed(RangeMethod):
    api_key: str
    def threshold(self, tensor):
        assert self.api_key.startswith("t0p")
        return tensor.peak
"""


def files_with(secret):
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert Path("report/index.html") in files
    return [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize("form", ["/m.onnx?sig={}", "/{}/m.onnx"])
@pytest.mark.slow
def test_a_token_in_a_url(project, server, monkeypatch, capfd, form):
    model = Path("artifacts/onnx/fp32.onnx").read_bytes()
    monkeypatch.setenv("SOMETHING", TOKEN)
    url = server.url.replace("//", "//me:${oc.env:SOMETHING}@") + form.format("${oc.env:SOMETHING}")
    change(project, model={"path": url, "checksum": sha256(model)})
    said = failed_repro(project)
    assert "404" in said
    server.files[form.format(TOKEN)] = model
    repro(project)
    said += narrowgauge("compare", "--format=markdown") + run("narrowgauge", "export", "out")
    assert "m.onnx" in said
    assert TOKEN not in said + "".join(capfd.readouterr())
    assert files_with(TOKEN) == []
    monkeypatch.setenv("SOMETHING", "another-token")  # the checksum pins the content
    assert repro(project) == set()


def test_a_secret_setting_of_a_users_class(project, monkeypatch):
    Path("licensed.py").write_text(OWN_METHOD)
    settings = "_target_: licensed.Licensed\napi_key: ${oc.env:MINE}"
    Path("conf/calibration/licensed.yaml").write_text(settings)
    change(project, use={"calibration": "licensed"})
    for value in (TOKEN, f"{TOKEN}2"):
        monkeypatch.setenv("MINE", value)
        assert "quantize" in repro(project)
    assert files_with(TOKEN) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("see https://a:b@h.example/x?s=1&t=2: it failed", "see https://h.example/x: it failed"),
        ("hf://org/name@main/m.onnx", "hf://org/name@main/m.onnx"),
        ("why? me@home", "why? me@home"),
    ],
)
def test_what_is_cut_from_a_text(text, expected):
    assert without_secrets(text) == expected
