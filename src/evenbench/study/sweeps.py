"""Expands sweeps into every combination."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from evenbench.errors import SettingError
from evenbench.study.document import KeyPath

#: Of workload settings × contenders × sites.
MAX_COMBINATIONS = 1000


def expand(
    settings: dict[str, Any], takes_list: Callable[[str], bool], path: KeyPath
) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the combinations and the swept keys."""
    choices = {}
    for key, value in settings.items():
        if isinstance(value, dict) and list(value) == ["sweep"]:
            choices[key] = value["sweep"]
        elif isinstance(value, list) and not takes_list(key):
            choices[key] = value
    for key, values in choices.items():
        if not isinstance(values, list) or not values:
            raise SettingError((*path, key), "a sweep needs a list of at least one value.")
    check_size(math.prod(map(len, choices.values())), path)
    combinations = itertools.product(*choices.values())
    swept = [key for key, values in choices.items() if len(values) > 1]
    return [settings | dict(zip(choices, values, strict=True)) for values in combinations], swept


def check_size(combinations: int, path: KeyPath) -> None:
    if combinations > MAX_COMBINATIONS:
        raise SettingError(
            path,
            f"the sweeps make at least {combinations:,} combinations, over the limit of "
            f"{MAX_COMBINATIONS:,}. Sweep fewer values, or split the study.",
        )
