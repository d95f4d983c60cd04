"""A real OpenSSH server on the loopback address, with keys of its own, and Pythons behind it."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
TESTS = Path(__file__).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def bare_python(name):
    """`jetpack5` or `jetpack6`, which has NumPy, Pillow and ONNX Runtime, and nothing of ours."""
    python = Path(sys.prefix) / "devices" / name / "bin/python"
    if not python.exists():
        pytest.skip(f"needs the Python of {name}; run tools/fetch_bindings.py")
    return python


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def python_with_gpu(folder, version="10.16.1", setup=""):
    """A Python with the doubles of TensorRT and of an Orin. `setup` is code that may set `gpu`."""
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        f"import doubles, sys\ngpu = doubles.Gpu('Orin', (8, 7))\n{setup}\n"
        f"sys.modules.update(doubles.modules(gpu, {version!r}, 'cuda-bindings'))\n"
    )
    search = shlex.quote(f"{folder}{os.pathsep}{TESTS}")
    return script(folder / "python", f'PYTHONPATH={search} exec {sys.executable} "$@"')


@dataclass
class Server:
    """Its hosts: `orin`, `jumped`, which goes through that, and three that cannot be used."""

    folder: Path

    def use(self, monkeypatch, folder):
        """Put an `ssh` with our config on the PATH. It returns a function for the bytes sent."""
        sent = folder / "sent"
        real = f"{shutil.which('ssh', path=os.defpath)} -F {self.folder / 'config'}"
        counted = f'exec {real} "$@" < <(exec tee -a {sent} 2>&-)'
        path = script(folder / "bin/ssh", counted)
        path.write_text(path.read_text().replace("/bin/sh", "/bin/bash"))
        monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)

        def taken():
            content = sent.read_bytes() if sent.exists() else b""
            sent.write_bytes(b"")
            return content

        return taken


def _write_configs(folder, port):
    for name in ("host", "user", "stranger"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True
        )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder / "host"}
        AuthorizedKeysFile {folder / "user.pub"}
        PidFile none
        StrictModes no
        UsePAM no
        PermitRootLogin prohibit-password
        PermitOpen 127.0.0.1:{port}
        SetEnv HOME={folder}
    """)
    (folder / "config").write_text(f"""
        Host closed
            Port {free_port()}
        Host stranger
            IdentityFile {folder / "stranger"}
        Host unknown
            UserKnownHostsFile {folder / "no_hosts"}
        Host jumped
            ProxyJump orin
        Host * !stranger
            IdentityFile {folder / "user"}
        Host *
            HostName 127.0.0.1
            Port {port}
            User {getpass.getuser()}
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {folder / "known_hosts"}
    """)


@contextmanager
def running_server(folder):
    if SSHD is None:
        pytest.skip("needs OpenSSH's server, sshd")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # which a root's sshd insists on
    port = free_port()
    _write_configs(folder, port)
    command = [SSHD, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]
    with subprocess.Popen(command) as process:
        try:
            for _ in range(200):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield Server(folder)
        finally:
            process.terminate()
