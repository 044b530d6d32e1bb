"""Work on every text in nested lists and mappings, such as a parsed study or record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_text(value: Any, change: Callable[[str], str], with_keys: bool = False) -> Any:
    """Change one text, or each in a list or a mapping."""
    if isinstance(value, dict):
        return {change(key) if with_keys else key: map_text(item, change, with_keys) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change, with_keys) for item in value]
    return change(value) if isinstance(value, str) else value
