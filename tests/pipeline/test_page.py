"""The report of a run with hostile names, in a real browser."""

import json
import shlex
import shutil

import numpy as np
import onnx
import pytest
from helpers import onnx_proto, run, save_image
from playwright.sync_api import sync_playwright
from projects import commit, dvc_in_this_process, repro, summary

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
CLASSES = ["<script>document.title='ran'</script>", 'Tom & "Jerry"']
FILE, LAYER = "<img src=x onerror=alert(1)>", "</td><h1>layer"
RIGHTMOST = """Math.max(...[...document.querySelectorAll('td, th, dd, code, figure')]
    .map(each => each.getBoundingClientRect().right))"""
A4_TEXT_WIDTH = 688  # in pixels, within the margins
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def make_project(folder):
    """The model picks the brighter channel, and INT8 cannot tell bytes 2k-1 and 2k apart."""
    text = "g (float[N,3,1,1] x) => (float[N,2] y) { a = Conv(x, w)  y = Flatten(a) }"
    proto = onnx_proto(text, w=np.eye(2, 3, dtype=np.float32).reshape(2, 3, 1, 1))
    proto.graph.node[0].name = LAYER
    onnx.save(proto, folder / "model.onnx")
    save_image(folder / "calibration/white.png", np.full((1, 1, 3), 255, np.uint8))
    for value in range(1, 41):
        save_image(folder / f"{FILE}{value}.png", np.uint8([[[value, value + 1, 0]]]))
    (folder / "val.txt").write_text("".join(f"{FILE}{value}.png,1\n" for value in range(1, 41)))
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    settings = (
        "model=onnx model.path=model.onnx dataset=images dataset.calibration=calibration "
        "dataset.evaluation=val.txt dataset.classes=classes.txt preprocess=plain calibration=max "
        "backend=onnxruntime precisions=[fp32,int8] report.thumbnails=5"
    )
    run("narrowgauge", "init", "project", *settings.split(), cwd=folder)
    return folder / "project"


def test_the_page(tmp_path):
    repro(project := make_project(tmp_path))
    assert (summary(project)["int8"]["lost"], summary(project)["int8"]["gained"]) == (20, 0)
    assert "Fail" in run("narrowgauge", "compare", "--no-baseline", cwd=project, status=1)
    alone = shutil.copyfile(project / "report/index.html", tmp_path / "alone.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 700})
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(alone.as_uri())
        assert (requests, errors) == ([alone.as_uri()], [])

        assert page.locator("h1").all_inner_texts() == [
            "Fail: INT8's top-1 drop against FP32 is 50.00 points (95% interval 35.20 to 64.80), "
            "and the limit is at most 1.00 points"
        ]
        assert page.locator("header h2").all_inner_texts() == [
            "Can I ship this? No.",
            "What did INT8 cost and gain?",
            "What should I change?",
        ]
        top = page.inner_text("header")
        assert "must keep 99% of FP32's top-1, which is 100.00" in top
        assert "No engine was built, so nothing was timed" in top
        assert "50.00" in page.inner_text("#figures table")
        sections = page.evaluate("[...document.querySelectorAll('section')].map(each => each.id)")
        assert " ".join(sections) == "figures drop cost layers precisions classes flips origin"
        assert "estimated and not timed" in page.inner_text("#figures")
        remedies = page.locator("#remedies code, #layers code").all_inner_texts()
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert f"{CLASSES[1]}\t40\t100.00\t50.00\t50.00" in page.inner_text("#classes details")
        answers = page.locator("#flips figure dl").first.inner_text().split("\n")
        assert answers == ["truth", CLASSES[1], "FP32", CLASSES[1], "INT8", CLASSES[0]]
        assert LAYER in page.inner_text("#layers")
        assert f"{CLASSES[1]} → {CLASSES[0]}\t0\t20\t20" in page.inner_text("#classes")
        assert page.inner_text("#flips").count(FILE) == 5
        assert "onnxruntime" in page.inner_text("#origin")
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].map(each => each.naturalWidth)") == [1] * 5
        assert page.evaluate(RIGHTMOST) <= 390

        def brightness(name):
            colour = page.evaluate(f"getComputedStyle(document.body).{name}")
            return np.mean([int(part) for part in colour[4:-1].split(",")])

        assert brightness("color") < 60 < 220 < brightness("backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert brightness("backgroundColor") < 60 < 200 < brightness("color")

        page.emulate_media(media="print")
        page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
        assert page.evaluate(RIGHTMOST) <= A4_TEXT_WIDTH
        assert brightness("backgroundColor") > 220
        strip = "getComputedStyle(document.querySelector('.strip i')).printColorAdjust"
        assert page.evaluate(strip) == "exact"

    # Each remedy can be pasted: DVC takes its settings, and so does the first stage.
    assert len(remedies) == 4
    commit(project)
    with dvc_in_this_process(project) as repository:
        for remedy in remedies:
            assert remedy.startswith("dvc exp run -S ")
            run("git", "checkout", "params.yaml")
            flags = shlex.split(remedy)[4::2]
            repository.experiments.run(targets=["configure"], params=flags)
    settings = json.loads((project / "artifacts/config/quantize.json").read_text())
    assert settings["options"]["exclude"] == [LAYER]
