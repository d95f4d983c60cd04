"""What a machine says of its processor, its driver and its clocks. Nothing here changes them."""

from __future__ import annotations

import platform
import re
import subprocess
from pathlib import Path

_CPU_FREQUENCY = Path("/sys/devices/system/cpu/cpu0/cpufreq")
_DEVICE_FREQUENCIES = Path("/sys/class/devfreq")
# The GPU's name there on an Orin, a Xavier and a Thor.
_JETSON_GPU = re.compile(r"gpu$|ga10b|gv11b|gpu-gpc")


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text().strip("\0\n ")
    except OSError:
        return ""


def _said_by(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.strip()


def driver_release() -> str:
    return _read("/sys/module/nvidia/version")


def system_name() -> str:
    return f"{platform.system()} {platform.machine()}"


def processor_name() -> str:
    named = re.search(r"^model name\s*: (.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    board = _read("/proc/device-tree/model")
    return board or (named[1] if named else platform.machine())


def _jetson_state() -> dict[str, str]:
    state = {}
    if mode := re.search(r"Power Mode: *(.+)", _said_by("nvpmodel", "-q")):
        state["power_mode"] = mode[1].strip()
    for folder in sorted(_DEVICE_FREQUENCIES.glob("*")):
        hertz = [_read(folder / f"{name}_freq") for name in ("cur", "min", "max")]
        if _JETSON_GPU.search(folder.name) and all(map(str.isdigit, hertz)):
            now, least, most = (int(each) // 10**6 for each in hertz)
            span = "fixed" if least == most else f"free between {least} and {most}"
            state["clocks"] = f"GPU {now} MHz, {span}"
    return state


def _card_state(gpu_name: str) -> dict[str, str]:
    query = "--query-gpu=name,pstate,power.limit,clocks.sm,clocks.mem"
    lines = _said_by("nvidia-smi", query, "--format=csv,noheader").splitlines()
    cards = [line.split(", ") for line in lines if line.startswith(f"{gpu_name}, ")]
    if not cards:
        return {}
    # Of several like cards, the one that has just run is the one in the highest state.
    _, state, limit, cores, memory = min(cards, key=lambda card: card[1])
    return {"power_mode": f"{state}, at most {limit}", "clocks": f"GPU {cores}, memory {memory}"}


def gpu_state(gpu_name: str) -> dict[str, str]:
    """The `power_mode` and the `clocks` at this moment, as far as the machine tells them."""
    return _jetson_state() or _card_state(gpu_name)


def processor_state() -> dict[str, str]:
    mode = _jetson_state().get("power_mode") or _read(_CPU_FREQUENCY / "scaling_governor")
    kilohertz = _read(_CPU_FREQUENCY / "scaling_cur_freq")
    listed = re.search(r"^cpu MHz\s*: (\d+)", _read("/proc/cpuinfo"), re.MULTILINE)
    megahertz = int(kilohertz) // 1000 if kilohertz.isdigit() else listed and listed[1]
    state = {"power_mode": mode, "clocks": f"CPU {megahertz} MHz" if megahertz else ""}
    return {key: text for key, text in state.items() if text}


def resident_bytes() -> int:
    """How much memory this process holds."""
    held = re.search(r"^VmRSS:\s*(\d+) kB", _read("/proc/self/status"), re.MULTILINE)
    return 1024 * int(held[1]) if held else 0
