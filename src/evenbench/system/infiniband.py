"""This machine's InfiniBand and RoCE ports, as Linux lists them."""

from __future__ import annotations

from pathlib import Path

from evenbench.records.health import PortState

DEVICES = Path("/sys/class/infiniband")
ERROR_COUNTERS = ("symbol_error", "port_rcv_errors")


def read_ports() -> list[PortState]:
    ports = []
    for folder in sorted(DEVICES.glob("*/ports/*")):
        errors = [_count(folder, name) for name in ERROR_COUNTERS]
        known = [count for count in errors if count is not None]
        ports.append(
            PortState(
                name=f"{folder.parents[1].name}/{folder.name}",
                is_active="ACTIVE" in _text(folder / "state"),  # As in "4: ACTIVE".
                gbit_per_s=_first_number(folder / "rate"),  # As in "400 Gb/sec (4X NDR)".
                drops=_count(folder, "link_downed"),
                errors=sum(known) if known else None,
            )
        )
    return ports


def _count(port: Path, counter: str) -> int | None:
    number = _first_number(port / "counters" / counter)
    return None if number is None else int(number)


def _first_number(file: Path) -> float | None:
    word = _text(file).partition(" ")[0]
    return float(word) if word.replace(".", "", 1).isdecimal() else None


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="ascii", errors="replace").strip()
    except OSError:  # A port that is down may refuse to give its rate.
        return ""
