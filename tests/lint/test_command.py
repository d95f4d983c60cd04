import json
import re
import sys
from typing import get_args

import numpy as np
import onnx
import pytest
from helpers import ROOT, onnx_proto, run, shell
from manual import documented
from typer.testing import CliRunner

from narrowgauge.cli import app
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.lint.findings import REMEDIES, Kind


def model(middle="b = Relu(a)"):
    text = f"""g (float[N,32,8,8] x) => (float[N,32,?,?] y) {{
        w = DequantizeLinear(integers, s, z)
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  a = Conv(d, w)  {middle}
        r = QuantizeLinear(b, s, z)  e = DequantizeLinear(r, s, z)  y = Conv(e, w) }}"""
    integers = np.ones((32, 32, 1, 1), np.int8)
    return onnx_proto(text, s=np.float32(0.5), z=np.int8(0), integers=integers)


POOLED = "[pool] b = GlobalAveragePool(a)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "int8.onnx"


def lint(*arguments):
    return CliRunner().invoke(app, ["lint", *map(str, arguments)], catch_exceptions=False)


def test_the_manuals_commands_pass_a_sound_graph_and_leave_it_alone(path):
    onnx.save(model(), path)
    before = path.read_bytes()
    output = shell(documented("docs/lint.md", "narrowgauge lint int8"), cwd=path.parent)
    assert "Nothing to mend. INT8 is likely to beat FP16." in output
    assert "Estimate for tensorrt with x 8x32x8x8" in output
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_a_finding_shows_its_bytes_its_node_and_the_remedy(path):
    onnx.save(model(POOLED), path)
    result = lint(path)
    assert result.exit_code == 1
    assert "65.5 kB  pool: 'a' is written as floats" in result.stdout
    assert "Remedy: Put a Q/DQ pair before it" in result.stdout
    assert "3 findings. INT8 is unlikely to beat FP16." in result.stdout


def test_json_has_the_documented_keys(path):
    onnx.save(model(POOLED), path)
    result = lint(path, "--format", "json", "--batch", 2)
    verdict = json.loads(result.stdout)
    assert result.exit_code == 1
    assert ["pool", "unpaired_pool", 2 * 2048 * 4] in [
        [each["node"], each["kind"], each["bytes"]] for each in verdict["findings"]
    ]
    assert verdict["relative_bytes"] == verdict["bytes_moved"] / verdict["fp16_bytes_moved"]
    lists = [verdict[key][0] for key in ("findings", "expected_floats", "layers")]
    section = (ROOT / "docs/lint.md").read_text().split("## JSON")[1].split("##")[0]
    assert set(verdict).union(*lists) == set(re.findall(r"`(\w+)`", section))


def test_every_kind_has_a_remedy_and_is_documented():
    page = (ROOT / "docs/lint.md").read_text()
    assert set(get_args(Kind)) == set(REMEDIES) <= set(re.findall(r"`(\w+)`", page))


@pytest.mark.parametrize("runtime", get_args(TunedFor))
def test_every_runtime_can_be_chosen(path, runtime):
    onnx.save(model(), path)
    verdict = json.loads(lint(path, "--tuned-for", runtime, "--format", "json").stdout)
    assert verdict["tuned_for"] == runtime


def test_a_name_cannot_steer_the_terminal(path):
    proto = model(POOLED)
    name = "[red]池\x1b[2J\n"
    next(node for node in proto.graph.node if node.name == "pool").name = name
    onnx.save(proto, path)
    assert r"[red]池\x1b[2J\n: " in lint(path).stdout
    assert json.loads(lint(path, "--format", "json").stdout)["findings"][0]["node"] == name


def assert_not_judged(path, words):
    result = lint(path, "--format", "json")
    assert (result.exit_code, result.stdout, result.stderr.count("error: ")) == (2, "", 1)
    assert words in result.stderr


def test_external_data_is_read_and_is_missed(path):
    onnx.save(model(), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert lint(path).exit_code == 0
    (path.parent / "weights").unlink()
    assert_not_judged(path, "external data")


def test_files_that_cannot_be_judged(path):
    assert_not_judged(path, "No such file")
    assert_not_judged(path.parent, "directory")
    path.write_bytes(model().SerializeToString()[:500])
    assert_not_judged(path, "cut short")
    onnx.save(onnx_proto("g (float[1] x) => (float[1] y) { y = Relu(x) }"), path)
    assert_not_judged(path, "no QuantizeLinear")


def test_help_loads_no_onnx():
    run(sys.executable, "-c", "import sys, narrowgauge.cli; sys.exit('onnx_ir' in sys.modules)")
