"""How far an install has come, from what uv has printed."""

from __future__ import annotations

import re

import psutil

from evenbench.system.process.tool import last_line
from evenbench.util.progress import Countdown
from evenbench.util.units import parse_size

#: uv announces only the files of over 1 MiB.
STARTED = re.compile(r"^\s*Downloading (\S+) \(([\d.]+\w+)\)", re.MULTILINE)
FINISHED = re.compile(r"^\s*Downloaded (\S+)", re.MULTILINE)
BUILDING = re.compile(r"^\s*Building ([\w.-]+)", re.MULTILINE)
BUILT = re.compile(r"^\s*Built ([\w.-]+)", re.MULTILINE)


class InstallStatus:
    def __init__(self) -> None:
        self._received_before = _received_bytes()
        self._countdown = Countdown()

    def __call__(self, output: str) -> str:
        sizes = {name: parse_size(size) for name, size in STARTED.findall(output)}
        if open_downloads := sizes.keys() - set(FINISHED.findall(output)):
            total = sum(sizes.values())
            finished = total - sum(sizes[name] for name in open_downloads)
            # The large files arrive side by side and end together, so only the network's counters move meanwhile.
            done = max(finished, min(_received_bytes() - self._received_before, total))
            return self._countdown.of_bytes(done, total)
        if compiling := set(BUILDING.findall(output)) - set(BUILT.findall(output)):
            return f"compiling {', '.join(sorted(compiling))}"
        line = last_line(output)
        return "compiling its Python files" if line.startswith("Installed ") else line


def _received_bytes() -> int:
    counters = psutil.net_io_counters()
    return counters.bytes_recv if counters else 0
