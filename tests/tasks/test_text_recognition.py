"""CTC's decoding, the alphabet, and what counts as a right word."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import onnx_proto, refused, save_image, shell
from manual import documented
from predicted import manifest_for, predicted, scored
from projects import change, failed_repro, narrowgauge, repro, summary

from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.settings import TextSettings
from narrowgauge.tasks.text_recognition import TextRecognition, edits

SYMBOLS = "abB1.\u2028中"
IN_METADATA = {"metadata": {"character": "\n".join(SYMBOLS)}}


def spelt(*lines, symbols=f"-{SYMBOLS} "):
    """Logits, with a character of a line for each step. `-` is the blank."""
    steps = [[symbols.index(each) for each in line.ljust(6, "-")] for line in lines]
    return {"y": np.float32(30 * np.eye(len(symbols))[steps] - 20)}


def read(task, outputs, facts=None):
    return [each.decode() for each in predicted(task, outputs, facts=facts).unpacked("texts")]


def test_repeats_join_unless_a_blank_parts_them():
    outputs = spelt("aa-ab", "", "中 1", "-b--bb")
    assert read(AutoTask(), outputs, IN_METADATA) == ["aab", "", "中 1", "bb"]


@pytest.mark.parametrize(
    ("text", "symbols", "blank"),
    [
        ("a\nb\n1\n", "-ab1", "first"),
        ("\ufeffa\r\nb \r\n\r\n1", "-ab1 ", "first"),
        ("ab1\n", "ab1-", "last"),
        ("a\n \nb\n1\n", "-a b1", "first"),
        ("<blank>\na\nb\n1\n", "-ab1", "first"),
        ("a\nb\n1\n-\n", "ab1-", "last"),
    ],
)
def test_an_alphabet_in_a_file_and_each_layout(tmp_path, text, symbols, blank):
    (tmp_path / "keys.txt").write_bytes(text.encode())
    task = AutoTask(text=TextSettings(str(tmp_path / "keys.txt"), blank))
    logits = spelt("1-aab", symbols=symbols)["y"].repeat(2, axis=1)
    for output in (logits, logits.mT, logits[:, :, None], np.exp(logits - 10)):
        assert read(task, {"y": output}, IN_METADATA) == ["1ab"]


def test_an_alphabet_that_does_not_fit_is_refused(tmp_path):
    for letters in ("abB", "abB1.cdefg", "abB1.cdef", "abB1. c"):
        (tmp_path / "keys.txt").write_text(letters)
        with refused("keys.txt", f"has {len(letters)} symbols", "9 scores", "text.alphabet"):
            predicted(TextRecognition(TextSettings(str(tmp_path / "keys.txt"))), spelt("a"))
    with refused("no alphabet", "text.alphabet"):
        predicted(AutoTask(), spelt("a"), texts=["a"])


@pytest.mark.parametrize(
    ("match", "words", "characters"),
    [("letters", 3, 3.5), ("without_spaces", 1, 2.5), ("exact", 0, 13 / 6)],
)
def test_what_counts_as_right(match, words, characters):
    outputs = spelt("aB", "a b", "a.", "中a", "")
    task = TextRecognition(TextSettings(match=match))
    found = scored(task, outputs, outputs, facts=IN_METADATA, texts=["ab", "ab", "a", "文a", "."])
    assert found["words"] == 20 * words
    assert found["characters"] == pytest.approx(20 * characters, abs=1e-3)


def test_the_error_the_flips_and_the_page():
    before, after = spelt("ab", "1", "b"), spelt("ab", "11-b", "a")
    manifest = manifest_for(before, texts=["ab", "1", "a"])
    runs = [predicted(AutoTask(), y, facts=IN_METADATA, manifest=manifest) for y in (before, after)]
    scorer = Scorer(AutoTask(), runs[0], Truth(manifest))
    was, now = map(scorer.score, runs)
    assert (now.summary["lost"], now.summary["gained"], now.summary["drop"]) == (1, 1, 0)
    # Of five characters, one is added and one replaced. Steps do not count.
    assert (now.summary["output_error"], round(now.summary["agreement"])) == (0.4, 33)
    samples = scorer.task.changes(was, now, scorer.truth, "INT8").samples
    assert [(each.captions[0][0], *each.answers.values()) for each in samples] == [
        ("lost", "1", "1", "1b"),
        ("gained", "a", "b", "a"),
    ]


def test_the_edit_distance_is_that_of_its_definition():
    @cache
    def by_definition(a, b):
        if not (a and b):
            return len(a + b)
        dropped = min(by_definition(a[1:], b), by_definition(a, b[1:]))
        return min(1 + dropped, (a[0] != b[0]) + by_definition(a[1:], b[1:]))

    random = np.random.default_rng(0)
    for _ in range(200):
        a, b = ("".join(random.choice(list("abc"), random.integers(8))) for _ in range(2))
        assert edits(a, b) == by_definition(a, b)


def test_a_project_with_an_alphabet_file_or_the_task_of_the_0_2_0_manual(tmp_path, monkeypatch):
    """The model reads each row of an image as its brightest column."""
    text = "g (float[N,1,6,9] x) => (float[N,6,9] y) { a = Conv(x, w)  y = Squeeze(a, axis) }"
    model = onnx_proto(text, w=np.full((1, 1, 1, 1), 9, "f4"), axis=[1])
    onnx.helper.set_model_props(model, {"character": "\n".join("abB1.cd")})
    onnx.save(model, tmp_path / "model.onnx")
    for row, line in enumerate(["ab", "B-B", "1", "aa"]):
        save_image(tmp_path / f"{row}.png", np.uint8(255 * (spelt(line)["y"][0] > 0)))
    (tmp_path / "words.txt").write_text("0.png ab\n1.png bb\n2.png 1\n3.png aa\n")
    (tmp_path / "keys.txt").write_text("xbB1.cd")
    monkeypatch.chdir(tmp_path)
    settings = ["model=onnx", "model.path=model.onnx", "preprocess=plain", "calibration=max"]
    settings += ["dataset=images", "dataset.labels=text", "backend=onnxruntime"]
    settings += ["dataset.calibration=words.txt", "dataset.evaluation=words.txt"]
    narrowgauge("init", "p", *settings, "precisions=[fp32,int8]", "text.alphabet=keys.txt")
    project = tmp_path / "p"
    repro(project)
    assert summary(project)["fp32"]["words"] == 50
    (tmp_path / "keys.txt").write_text("ab")
    assert "keys.txt has 2 symbols" in failed_repro(project)

    (project / "words.py").write_text(Path(__file__).with_name("words_of_0_2_0.txt").read_text())
    (project / "conf/task/words.yaml").write_text("_target_: words.Words\nignore_case: true\n")
    change(project, use={"task": "words"})
    repro(project)
    sys.modules.pop("words")
    assert summary(project)["fp32"]["words"] == summary(project)["int8"]["words"] == 75


@pytest.mark.slow
def test_pp_ocrv4_reads_273_of_300_words(real_data, tmp_path):
    for name in ("onnx", "iiit5k"):
        (tmp_path / name).symlink_to(real_data / name)
    quick = "calibration=max calibration.samples=4 'precisions=[fp32]' backend=onnxruntime"
    quick += " report.ranking_samples=0 report.recipe_samples=0"
    command = documented("docs/tasks.md", "narrowgauge init reader")
    shell(command.replace("init reader", f"init reader {quick}"), cwd=tmp_path)
    repro(tmp_path / "reader")
    assert summary(tmp_path / "reader")["fp32"]["words"] == 100 * 273 / 300
