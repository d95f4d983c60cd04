import gc
import http.server
import os
import shutil
import sys
import threading
from pathlib import Path

import doubles
import pytest
from hypothesis import HealthCheck, settings
from projects import commit, new_project, parse_yaml_quickly, repro
from ssh_server import running_server

from narrowgauge.runner.sessions import use_operator_libraries

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Stages run this interpreter, and nothing is read from or left in the user's home."""
    home = tmp_path_factory.mktemp("home")
    (home / "gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("NARROWGAUGE_CACHE", str(home / "downloads"))
        patch.setenv("DVC_SITE_CACHE_DIR", str(home / "dvc"))
        patch.setenv("GIT_CONFIG_GLOBAL", str(home / "gitconfig"))
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.delenv("DVC_ROOT", raising=False)
        # Hundreds of processes start, and each would otherwise compile its imports anew.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # The tests fill the cores already, and OpenBLAS's idle threads spin.
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        patch.setattr("dvc.utils.strictyaml.parse_yaml", parse_yaml_quickly)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("NARROWGAUGE_TEST_DATA")
    if not folder:
        pytest.skip("needs third-party models and images; set NARROWGAUGE_TEST_DATA to them")
    return Path(folder).resolve()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server of `server.files`, whose values are bytes or an HTTP status."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            content = httpd.files.get(self.path, 404)
            if isinstance(content, int):
                self.send_error(content)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            for name, value in httpd.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("NARROWGAUGE_CACHE", str(tmp_path / "downloads"))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.files, httpd.headers, httpd.requests = {}, {}, []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def pretend(monkeypatch):
    """Swap TensorRT and CUDA for their doubles. The test fails if it leaves anything allocated."""
    gpus = []

    def install(version="11.4.0", package="cuda-bindings", **properties):
        gpus.append(doubles.Gpu(**properties))
        for name, module in doubles.modules(gpus[-1], version, package).items():
            monkeypatch.setitem(sys.modules, name, module)
        return gpus[-1]

    yield install
    gc.collect()
    assert [leak for gpu in gpus for leak in gpu.leaks()] == []


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("finished"))
    assert len(repro(project)) == 17
    commit(project)
    return project


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    """A copy, so every test also shows that new paths and file times rerun nothing."""
    copy = shutil.copytree(finished.parent, tmp_path / "copy") / "project"
    monkeypatch.chdir(copy)
    return copy


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    """Commands add the project's folder to it, and the next test has another project."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def _no_operator_libraries():
    """They hold for a whole process, and the next test has another model."""
    use_operator_libraries(())


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("sshd")) as running:
        yield running


@pytest.fixture
def sent(sshd, tmp_path, monkeypatch):
    """`ssh` reaches the test's server. Each call gives the bytes sent there since the last."""
    return sshd.use(monkeypatch, tmp_path)
