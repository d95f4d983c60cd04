"""The report of a failing run with hostile names, in a real browser, and what it suggests."""

import html
import json
import re
import shlex
import shutil
from dataclasses import replace

import dvc.cli
import numpy as np
import onnx
import pytest
import yaml
from dvc.utils.cli_parse import to_path_overrides
from dvc.utils.hydra import apply_overrides
from evaluation.figures import judged, timed
from helpers import onnx_proto, run, save_image
from playwright.sync_api import sync_playwright
from projects import change, commit, dvc_in_this_process, narrowgauge, repro, summary

from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import first_images
from narrowgauge.evaluation.results import LayerTime
from narrowgauge.evaluation.task import ChangedSample, Changes, Task
from narrowgauge.report.page import Page
from narrowgauge.report.remedies import Remedies
from narrowgauge.report.thumbnails import crop_window

CLASSES = ["<script>document.title='ran'</script>", 'Tom & "Jerry"']
FILE, LAYER = "<img src=x onerror=alert(1)>", "</td><h1>layer ${a}\\[0]"
RIGHTMOST = """Math.max(document.documentElement.scrollWidth,
    ...[...document.querySelectorAll('td, th, dd, code, figure')]
    .map(each => each.getBoundingClientRect().right))"""
PHONE_WIDTH = 320
A4_TEXT_WIDTH = 688  # in pixels, within the margins
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
BRIGHTER = """g (float[N,3,96,96] x) => (float[N,2] y) {
    a = Conv(x, w)
    b = Tanh(a)
    [second] c = Conv(b, same)
    d = GlobalAveragePool(c)
    y = Flatten(d)
}"""


def plain(*colour):
    return np.full((96, 96, 3), colour, np.uint8)


def make_project(folder):
    """The model picks the brighter channel, and INT8 cannot tell bytes 2k-1 and 2k apart."""
    differences = np.float32([[1000, -1000, 0], [-1000, 1000, 0]])[..., None, None]
    proto = onnx_proto(BRIGHTER, w=differences, same=np.eye(2, dtype="f4")[..., None, None])
    proto.graph.node[0].name = LAYER
    onnx.save(proto, folder / "model.onnx")
    for value in range(101, 117):
        red_and_green = (value, value + 1) if value > 108 else (value + 1, value)
        save_image(folder / f"calibration/{value}.png", plain(*red_and_green, 255))
    for value in range(1, 41):
        save_image(folder / f"{FILE}{value}.png", plain(value, value + 1, 0))
    (folder / "val.txt").write_text("".join(f"{FILE}{value}.png,1\n" for value in range(1, 41)))
    labelled = (f"calibration/{value}.png,{int(value > 108)}\n" for value in range(101, 117))
    (folder / "train.txt").write_text("".join(labelled))
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    settings = (
        "model=onnx model.path=model.onnx dataset=images dataset.calibration=train.txt "
        "dataset.evaluation=val.txt dataset.classes=classes.txt preprocess=plain "
        "calibration=percentile calibration.percentile=100 calibration.samples=16 "
        "backend=onnxruntime precisions=[fp32,int8] report.thumbnails=5"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        narrowgauge("init", "project", *settings.split())
    return folder / "project"


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """The project, and what its page was made from."""
    project = make_project(tmp_path_factory.mktemp("failed"))
    pages, render = [], Page.html
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Page, "html", lambda page: pages.append(page) or render(page))
        repro(project)
    commit(project)
    images = first_images(Manifest.load(project / "artifacts/batches/evaluation"))
    return project, replace(pages[0], images=images)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page alone on a phone. It must fit, need no other file, and link only to itself."""

    def open_page(text):
        (alone := tmp_path / "alone.html").write_text(text)
        page = browser.new_page(offline=True, viewport={"width": PHONE_WIDTH, "height": 700})
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(alone.as_uri())
        assert (requests, errors) == ([alone.as_uri()], [])
        assert page.locator("script").count() == 0
        assert of_all(page, "nav a", "hash.slice(1)") == of_all(page, "section", "id")
        of_all(page, "details", "open = true")
        assert page.evaluate(RIGHTMOST) <= PHONE_WIDTH
        assert min(of_all(page, ".named td:first-child", "offsetWidth")) > 0.8 * PHONE_WIDTH
        return page

    return open_page


def of_all(page, selector, expression):
    return page.eval_on_selector_all(selector, f"all => all.map(each => each.{expression})")


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def commands(text):
    return [html.unescape(each) for each in re.findall("<code>(.*?)</code>", text)]


def test_a_failing_run_has_one_answer(failed, opened, monkeypatch):
    project, _ = failed
    monkeypatch.chdir(project)
    assert (summary(project)["int8"]["lost"], summary(project)["int8"]["gained"]) == (20, 0)
    page = opened((project / "report/index.html").read_text())
    verdict = (
        "Fail: INT8's top-1 falls from 100.00 in FP32 to 50.00, which is 50.00 points worse "
        "(95% interval 35.20 worse to 64.80 worse), and the limit is 1.00 points worse."
    )
    assert page.locator("h1").all_inner_texts() == [verdict]
    assert page.locator("header h2").first.inner_text() == "What should I ship? FP32, and not INT8."
    ending = f"\n{verdict}\n{words(page, '#ship')}\n"
    assert ending in (project / "report/summary.txt").read_text()
    assert narrowgauge("compare", "--no-baseline", status=1).endswith(ending)
    assert "may fall by 1%, from 100.00 to 99.00" in words(page, "header")
    assert "with the exit status 1" in words(page, "header")
    assert "top-1 change 0.00 -50.00" in words(page, "#figures table")
    assert "estimated and not timed" in words(page, "#figures")
    assert f"{CLASSES[1]} 40 100.00 50.00 -50.00" in words(page, "#classes details")
    assert f"{CLASSES[1]} → {CLASSES[0]} 0 20 20" in words(page, "#classes")
    answers = page.locator("#flips figure dl").first.inner_text().split("\n")
    assert answers == ["truth", CLASSES[1], "FP32", CLASSES[1], "INT8", CLASSES[0]]
    assert LAYER in page.inner_text("#layers")
    assert page.inner_text("#flips").count(FILE) == 5
    assert of_all(page, "img", "naturalWidth") == [96] * 5
    assert "onnxruntime" in page.inner_text("#origin")


def test_dark_and_print(failed, opened):
    page = opened(failed[1].html())
    of_all(page, "details", "open = false")

    def brightness(name):
        colour = page.evaluate(f"getComputedStyle(document.body).{name}")
        return np.mean([int(part) for part in colour[4:-1].split(",")])

    assert brightness("color") < 60 < 220 < brightness("backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert brightness("backgroundColor") < 60 < 200 < brightness("color")
    assert not any(of_all(page, "details :is(td, dd)", "checkVisibility()"))

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    assert all(of_all(page, "details :is(td, dd)", "checkVisibility()"))
    assert page.evaluate(RIGHTMOST) <= A4_TEXT_WIDTH
    assert brightness("backgroundColor") > 220
    # A browser repeats a table's head on each sheet.
    assert set(of_all(page, "table", "tHead.rows.length")) == {1}
    style = "computedStyleMap().get('{}').toString()".format
    assert set(of_all(page, ".strip i", style("print-color-adjust"))) == {"exact"}
    squares, key = (
        of_all(page, f"#precisions {x} i", style("background-color")) for x in (".strip", ".key")
    )
    assert set(squares) == set(key)


def test_no_verdict_shows_no_pass_and_no_interval(failed, opened):
    results = replace(failed[1].results, faults=("FP32 top-1 is 0.",))
    page = opened(rejudged(failed[1], results, least_agreement=2).html())
    assert page.inner_text("h1") == "No verdict: FP32 top-1 is 0."
    assert page.locator(".pass, .fail, code:has-text('export')").count() == 0
    assert not re.search("interval|cannot decide|proven", page.inner_text("body"))


def rejudged(page, results, **limits):
    judgement = judged(results, **limits)
    remedies = Remedies(
        judgement=judgement,
        results=results,
        ranked=page.planned,
        settings=page.settings,
        calibration_samples=16,
        came_quantised=page.came_quantised,
    )
    return replace(page, results=results, judgement=judgement, remedies=remedies.all())


def measured(page):
    """The page of that run with no limit to break, timed on a Jetson and on a processor."""
    speedups = {"int8": (1.25, 1.2, 1.3), "fp8": (1.1, 1.05, 1.15)}
    rows, outcomes = page.results.summary, page.results.outcomes
    with_fp8 = replace(
        page.results,
        summary={**rows, "fp8": rows["fp32"]},
        outcomes={**outcomes, "fp8": outcomes["fp32"]},
    )
    orin = timed(with_fp8, speedups, power_mode="MAXN <b>", clocks="GPU 918 MHz", graph_kl=0.002)
    other = timed(with_fp8, speedups, "onnxruntime", device="Xeon", is_other_runtime=True)
    devices = tuple(
        each.figures | {"precision": name}
        for run in (other, orin)
        for name, each in run.precisions.items()
    )
    long_name = "/model.22/cv2.0/cv2.0.0/conv/Conv + PWN(PWN(/model.22/cv2.0/act/Sigmoid), Mul)"
    layers = [("reformat", "fp16", 0.25), (long_name, "int8", 1.5), (LAYER, "fp16", 0.25)]
    times = tuple(LayerTime("Orin", "tensorrt 1.0", "int8", *each) for each in layers)
    return rejudged(page, replace(orin, devices=devices, layer_times=times), least_share=10)


def test_measured_times_are_shown_layer_by_layer_beside_the_estimate(failed, opened):
    page = opened(measured(failed[1]).html())
    assert page.locator("header h2").first.inner_text() == "What should I ship? INT8."
    assert "speed-up 0.50 1.00 1.25 (1.20 to 1.30)" in words(page, "#figures table")
    assert of_all(page, "#speed h3", "innerText") == ["TensorRT on Orin", "ONNX Runtime on Xeon"]
    assert "power mode MAXN <b> clocks GPU 918 MHz" in words(page, "#speed")
    assert "KL, against its graph 0.002" in words(page, "#speed")
    assert "int8: 1.500 ms fp16: 0.500 ms" in words(page, "#time")
    assert words(page, "#time tbody tr").endswith("Mul) int8 1.5000 75.0%")
    assert "measured ms, by TensorRT on Orin 2.000 1.600 0.80" in words(page, "#cost table")


class Showing(Task):
    def __init__(self, sample):
        self.sample = sample

    def changes(self, *runs):
        return Changes("", [self.sample])


@pytest.mark.parametrize("left", [0.5, 0.95])
def test_a_small_object_is_enlarged(failed, opened, left):
    boxes = [("truth", (left, 0.5, 0.04, 0.04)), ("before", (left + 0.01, 0.5, 0.04, 0.04))]
    sample = ChangedSample(0, [("lost", "bird")], boxes=boxes, box_labels={1: "bird 0.251"})
    page = opened(replace(failed[1], task=Showing(sample)).html())
    box, label = (page.locator(each).bounding_box() for each in ("rect.before", ".label"))
    assert box["width"] > 40
    assert label["y"] + label["height"] <= box["y"] + 3  # the outline's own width
    assert label["x"] < box["x"] + box["width"] / 2 < label["x"] + label["width"]
    assert page.locator("rect.window").count() == 1


@pytest.mark.parametrize(
    ("box", "window"),
    [
        ([100, 50, 20, 10], [80, 25, 60, 60]),
        ([636, -2, 6, 4], [616, 0, 24, 24]),
        ([10, 10, 200, 20], [0, 0, 600, 360]),
        ([10, 10, 300, 20], None),
        ([np.nan, 10, 3, 2], None),
    ],
)
def test_a_crop_holds_its_object_and_stays_in_the_picture(box, window):
    assert crop_window([("truth", box)], (640, 360)) == window


def test_masks_are_large_and_have_a_key(failed, opened):
    mask = np.zeros((288, 512, 3), np.uint8)
    mask[:100] = (200, 30, 90)
    pictures = [(who, mask) for who in ("truth", "FP32", "INT8")]
    key = [(CLASSES[0], (200, 30, 90))]
    sample = ChangedSample(0, [("changed", "")], details=lambda: pictures, key=key)
    page = opened(replace(failed[1], task=Showing(sample)).html())
    for width in (PHONE_WIDTH, A4_TEXT_WIDTH, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert [each >= 200 for each in of_all(page, "#flips img", "width")] == [True] * 4
    assert words(page, "#flips .key") == CLASSES[0]
    assert of_all(page, "#flips .key i", "style.backgroundColor") == ["rgb(200, 30, 90)"]


def test_a_model_that_came_quantised_is_offered_no_calibration(failed):
    page = replace(failed[1], came_quantised=True, worst_layers=[])
    text = rejudged(page, page.results).html()
    assert not [each for each in commands(text) if "calibration" in each]
    assert "give the float model as model.path" in text
    assert "came quantised, so there are no float layers" in text


def suggestions(page):
    """The commands on that run's page, and on its page had the run gone otherwise."""
    results, rows = page.results, page.results.summary
    unranked = replace(
        page, worst_layers=[], settings=page.settings | {"report.ranking_samples": 0}
    )
    costly = {"calibration.extra_nodes": True, "calibration.float_type": "fp32"}
    slow = rows["int8"] | {"lint_findings": 1, "builder": "tensorrt_rtx 1.7"}
    alone = replace(page, runs={"fp32": page.runs["fp32"]}, lints={})
    pages = [
        page,
        rejudged(page, results, least_share=10),
        rejudged(page, results, least_share=None, least_agreement=80),
        rejudged(unranked, results, least_share=None),
        rejudged(alone, replace(results, outcomes={"fp32": results.outcomes["fp32"]})),
        rejudged(
            replace(page, settings=page.settings | costly),
            replace(results, summary=rows | {"int8": slow}),
        ),
    ]
    return list(dict.fromkeys(each for one in pages for each in commands(one.html())))


def try_out(project, command):
    """Run a `dvc exp run`, and give the settings that it ran with.

    DVC applies the changes and runs the stages. Keeping the experiment in git is left out.
    """
    arguments = dvc.cli.parse_args(shlex.split(command)[1:])
    for path, changes in to_path_overrides(arguments.set_param).items():
        apply_overrides(path, changes)
    repro(project)
    return json.loads((project / "metrics/run.json").read_text())["settings"]


@pytest.fixture
def copied(failed, tmp_path, monkeypatch):
    project = shutil.copytree(failed[0].parent, tmp_path / "copy") / "project"
    monkeypatch.chdir(project)
    return project


@pytest.mark.slow
def test_each_command_that_a_page_suggests_runs(failed, copied):
    suggested = suggestions(failed[1])
    assert {key for each in suggested for key in re.findall(r"\+\+([\w.]+)=", each)} == {
        *("precisions", "tuned_for", "use.calibration", "compare.least_share"),
        *("report.ranking_samples", "calibration.percentile", "calibration.samples"),
        *("calibration.exclude", "calibration.least_agreement", "calibration.extra_nodes"),
        "calibration.float_type",
    }
    exports = [shlex.split(each)[1:] for each in suggested if each.startswith("narrowgauge")]
    assert len(exports) == 2
    for number, arguments in enumerate(exports):
        # INT8 is suggested by the page whose limit it keeps.
        change(copied, compare={"least_share": 10 if "int8" in arguments else 99})
        with dvc_in_this_process(copied):
            narrowgauge(*arguments)
        shutil.move("deploy", copied.with_name(f"deploy{number}"))
    (hostile,) = (each for each in suggested if "<h1>" in each)
    for command in (each for each in suggested if each.startswith("dvc") and each != hostile):
        run("git", "checkout", "HEAD", "params.yaml")
        settings = try_out(copied, command)
        for key, value in re.findall(r"\+\+(?!calibration.percentile)([\w.]+)=([^ ']+)", command):
            assert settings[key.removeprefix("use.")] == yaml.safe_load(value), command
    run("git", "checkout", "HEAD", "params.yaml")
    with dvc_in_this_process(copied):
        assert dvc.cli.main(shlex.split(hostile)[1:]) == 0
    assert summary(copied)["int8"]["lost"] == 0


@pytest.mark.slow
def test_the_suggested_recipe_mends_fp32(copied):
    change(copied, preprocess={"mean": [0, 0.5, 0]})
    repro(copied)
    assert summary(copied)["fp32"]["top1"] == 0
    suggested = commands((copied / "report/index.html").read_text())[0]
    assert "preprocess.mean" in suggested
    try_out(copied, suggested)
    assert summary(copied)["fp32"]["top1"] == 100
