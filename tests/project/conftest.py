import shutil

import pytest
from projects import commit, new_project, repro


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("finished"))
    assert len(repro(project)) == 16
    commit(project)
    return project


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    """A copy, so every test also shows that new paths and file times rerun nothing."""
    copy = shutil.copytree(finished.parent, tmp_path / "copy") / "project"
    monkeypatch.chdir(copy)
    return copy
