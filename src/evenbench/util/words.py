"""Lists of names, as a sentence gives them."""

from __future__ import annotations

from collections.abc import Sequence


def join(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def first_few(names: Sequence[str], most: int) -> str:
    """Join the first names, and count the rest."""
    return join([*names[:most], f"{len(names) - most:,} more"] if len(names) > most else names)
