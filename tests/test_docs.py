import dataclasses
import re

import pytest
from helpers import ROOT
from manual import PAGES

import narrowgauge
from narrowgauge import targets
from narrowgauge.configuration.sections import SHARED_KEYS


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
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors


def test_every_public_name_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    assert set(narrowgauge.__all__) <= set(re.findall(r"`(\w+)", page))
