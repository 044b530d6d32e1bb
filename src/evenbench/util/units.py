"""Durations and sizes, as people type and read them."""

from __future__ import annotations

import math
import re

SECONDS = {"ms": 0.001, "h": 3600.0, "d": 86400.0} | dict.fromkeys(("s", "sec", "second"), 1.0)
SECONDS |= dict.fromkeys(("m", "min", "minute"), 60.0) | {"hr": 3600.0, "hour": 3600.0, "day": 86400.0}
BYTES = {"b": 1} | {f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)}
BYTES |= {f"{prefix}{end}": 1024**power for power, prefix in enumerate("kmgt", 1) for end in ("", "i", "ib")}
_AMOUNT = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*([a-z]*)\s*"


def parse_duration(value: object) -> float:
    return _parse(value, SECONDS, "a duration above zero, such as 90s, 5m or 1h30m")


def parse_size(value: object) -> int:
    return round(_parse(value, BYTES, "a size above zero, such as 500MB or 8GiB"))


def _parse(value: object, units: dict[str, float] | dict[str, int], expected: str) -> float:
    text = str(value).strip().lower()
    total = math.nan
    terms = re.findall(_AMOUNT, text) if len(text) < 50 else []
    if terms and not re.sub(_AMOUNT, "", text) and (len(terms) == 1 or all(unit for _, unit in terms)):
        factors = {"": 1, **{f"{unit}s": factor for unit, factor in units.items() if unit[1:]}, **units}
        total = sum(float(number) * factors.get(unit, math.nan) for number, unit in terms)
    if not 0 < total < math.inf:
        raise ValueError(f"{value!r} is not {expected}")
    return total


def format_seconds(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 120:
        return f"{seconds / 60:.1f} min"
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale * 0.9995:
            return f"{_three_digits(seconds / scale)} {unit}"
    return f"{seconds * 1e9:.0f} ns" if seconds else "0 s"


def format_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale * 0.9995:
            return f"{_three_digits(size / scale)} {unit}"
    return f"{size:.0f} B"


def format_usd(dollars: float) -> str:
    """Write dollars with cents, or with three significant digits below a dollar."""
    decimals = 2 if dollars >= 1 or dollars <= 0 else min(12, 2 - math.floor(math.log10(dollars)))
    return f"${dollars:,.{decimals}f}"


def format_hourly(dollars: float) -> str:
    """Write a price as it was given, with cents at least."""
    return f"${dollars:.2f}" if round(dollars, 2) == dollars else f"${dollars:g}"


def format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 99.95 else f"{rate:#.3g}"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _three_digits(value: float) -> str:
    if value >= 99.95:
        return f"{value:.0f}"
    return f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"
