"""The user's own headers. Their values are secrets, so no message repeats one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

MAX_HEADERS = 50
MAX_VALUE = 16_000
NAME = re.compile(r"[\w!#$%&'*+.^`|~-]{1,100}", re.A)
#: They frame the request, which the generator does itself.
RESERVED = ("content-length", "transfer-encoding", "connection")
FORM = "give each as 'Name: value'"


def parse_headers(given: str | Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    """Make a mapping of lines such as `Name: value`, or raise ValueError."""
    if isinstance(given, Mapping):
        return dict(given)
    lines = [given] if isinstance(given, str) else list(given)
    pairs = [str(line).partition(":") for line in lines]
    if not all(colon for _, colon, _ in pairs):
        raise ValueError(FORM)
    headers = {name.strip(): value.strip() for name, _, value in pairs}
    if len(headers) < len(pairs):
        raise ValueError("a name comes twice. Join its values with a comma")
    return headers


def check_headers(headers: object) -> dict[str, str]:
    """Return headers that can be sent, or raise ValueError."""
    if not isinstance(headers, Mapping) or len(headers) > MAX_HEADERS:
        raise ValueError(f"needs up to {MAX_HEADERS} names and values, as in {{api-key: $MY_KEY}}")
    checked = {}
    for name, value in headers.items():
        if not NAME.fullmatch(str(name)):
            raise ValueError(f"a header's name has a space or a mark that none may have: {FORM}")
        if str(name).lower() in RESERVED:
            raise ValueError(f"{name} can't be set, since the load generator frames its own requests")
        text = str(value).strip() if isinstance(value, str | int | float) else ""
        if not (0 < len(text) <= MAX_VALUE and text.isascii() and text.isprintable()):
            raise ValueError(f"{name} needs a value of 1 to {MAX_VALUE:,} ASCII characters, on one line")
        checked[str(name)] = text.lower() if isinstance(value, bool) else text
    return checked
