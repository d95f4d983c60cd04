"""The manual's blocks of code, and a pytest plugin that proves that a passing test ran each."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# .ci/run itself runs `make`. Benchmarks need a quiet machine and an hour, and count as untested.
NOT_BY_TESTS = ("make ", "python benchmarks/")
_taken = []  # by the test that is running
_passed = set()


def code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def documented(page, start):
    """The manual's block of code that starts so."""
    (block,) = (code for _, code in code_blocks(page) if code.startswith(start))
    _taken.append(block)
    return block


def pytest_addoption(parser):
    parser.addoption(
        "--whole-manual",
        action="store_true",
        help="fail unless a test that passed took each of the manual's sh and python blocks",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    _taken.clear()
    try:
        return (yield)
    finally:
        # A report's properties are what reaches the main process from xdist's workers.
        item.user_properties += [("documented", block) for block in _taken]


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        _passed.update(block for name, block in report.user_properties if name == "documented")


def pytest_sessionfinish(session):
    if not session.config.getoption("--whole-manual") or hasattr(session.config, "workerinput"):
        return
    for page in PAGES:
        for language, code in code_blocks(page):
            is_needed = language in ("sh", "python") and not code.startswith(NOT_BY_TESTS)
            if is_needed and code not in _passed:
                print(f"\nNo test that passed ran this block of {page.name}:\n{code}")
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
