import dataclasses
import re

import pytest
from helpers import ROOT, code_blocks

import narrowgauge
from narrowgauge import targets
from narrowgauge.configuration.sections import SHARED_KEYS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_every_setting_is_in_the_reference():
    named = re.findall(
        r"targets\.(\w+)", "".join(p.read_text() for p in ROOT.glob("conf/*/*.yaml"))
    )
    schemas = [*SHARED_KEYS.values(), *(getattr(targets, name) for name in named)]
    keys = {field.name for schema in schemas for field in dataclasses.fields(schema)}
    assert keys <= set(re.findall(r"`(\w+)`", (ROOT / "docs/configuration.md").read_text()))


def test_every_choice_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert {path.stem for path in ROOT.glob("conf/*/*.yaml")} <= set(re.findall(r"`(\w+)`", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (name or page.name)).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", re.sub("[`.,]", "", text.lower()), re.MULTILINE)
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


def test_every_public_name_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    assert set(narrowgauge.__all__) <= set(re.findall(r"`(\w+)", page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_some_test_runs_each_block_of_code(page):
    name = page.relative_to(ROOT).as_posix()
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    starts = re.findall(rf'documented\(\s*"{name}",\s*"([^"]+)"', tests)
    # .ci/run runs `make`, which runs the same pip and dvc. Benchmarks need a quiet machine.
    starts += ["make ", "python3 -m venv", "python benchmarks/"]
    blocks = [code for language, code in code_blocks(name) if language in ("sh", "python")]
    assert [code for code in blocks if not code.startswith(tuple(starts))] == []
