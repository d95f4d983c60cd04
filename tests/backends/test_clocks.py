"""The power mode and the clocks, from stand-ins for what a Jetson and a card tell."""

import os

import pytest
from ssh_server import script

from narrowgauge.runner import host


@pytest.fixture(autouse=True)
def _own_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(host, "_DEVICE_FREQUENCIES", tmp_path / "devfreq")


@pytest.mark.parametrize(("least", "span"), [(306, "free between 306 and 918"), (918, "fixed")])
def test_a_jetson(tmp_path, least, span):
    script(tmp_path / "nvpmodel", '[ "$*" = -q ] && printf "NV Power Mode: 15W\\n0\\n"')
    for part, megahertz in {"17000000.gpu": (918, least, 918), "15340000.vic": (1, 1, 1)}.items():
        (folder := tmp_path / "devfreq" / part).mkdir(parents=True)
        for name, value in zip(("cur", "min", "max"), megahertz, strict=True):
            (folder / f"{name}_freq").write_text(f"{value}000000\n")
    assert host.gpu_state("Orin") == {"power_mode": "15W", "clocks": f"GPU 918 MHz, {span}"}


def test_of_several_cards_the_busy_one_of_that_name(tmp_path):
    cards = ["L4, P8, 72.00 W, 210 MHz, 405 MHz", "L4, P0, 72.00 W, 2040 MHz, 6251 MHz"]
    cards.insert(0, "L40, P0, 300.00 W, 2490 MHz, 9001 MHz")
    script(tmp_path / "nvpmodel", "exit 1")
    script(tmp_path / "nvidia-smi", "\n".join(f"echo {card}" for card in cards))
    wanted = {"power_mode": "P0, at most 72.00 W", "clocks": "GPU 2040 MHz, memory 6251 MHz"}
    assert host.gpu_state("L4") == wanted
    assert host.gpu_state("T4") == {}
