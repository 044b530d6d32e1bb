"""Refuses a comma that YAML takes as a separator where it was typed as part of a value."""

from __future__ import annotations

import itertools
import re
from typing import Any

from ruamel.yaml import nodes

from evenbench.errors import InputError

NUMBER_ADVICE = "Write a number without commas and with a decimal point, and put text in quotes."
COLON = re.compile(r"\s*:")


def check_commas(node: Any, text: str, origin: str) -> None:
    """Raise InputError for `{batch: 1,024}`, `[1,024]` and the like, anywhere under a node of `text`."""
    children = []
    if isinstance(node, nodes.MappingNode):
        if node.flow_style:
            _check_mapping(node, text, origin)
        children = [value for _, value in node.value]
    elif isinstance(node, nodes.SequenceNode):
        if node.flow_style:
            _check_list(node, text, origin)
        children = node.value
    for child in children:
        check_commas(child, text, origin)


def _check_mapping(node: Any, text: str, origin: str) -> None:
    """Refuse a key with no colon after it, which is what the rest of a value becomes."""
    before = None
    for key, value in node.value:
        if isinstance(key, nodes.ScalarNode) and not COLON.match(text, key.end_mark.index):
            place = f"{origin}:{key.start_mark.line + 1}"
            if re.match(r"[\w.-]+:[^/]", key.value) or not isinstance(before, nodes.ScalarNode):
                raise InputError(
                    f"{place}: {key.value!r} has no value. Write KEY: VALUE, with a space after the colon."
                )
            typed = text[before.start_mark.index : key.end_mark.index]
            raise InputError(
                f"{place}: inside {{…}} a comma ends a value, so {typed[-60:]!r} reads as {before.value[-60:]!r} "
                f"and a key {key.value[:60]!r} with no value. {NUMBER_ADVICE}"
            )
        before = value


def _check_list(node: Any, text: str, origin: str) -> None:
    """Refuse two items that are likelier one number. `[50,100]` is two, as lists are often typed."""
    neighbours = list(itertools.pairwise(node.value))
    has_spaces = any(text[left.end_mark.index : right.start_mark.index] != "," for left, right in neighbours)
    for left, right in neighbours:
        typed = text[left.start_mark.index : right.end_mark.index]
        is_padded = re.fullmatch(r"-?(0|[1-9]\d{0,2}),0\d[\w. ]*", typed)
        # Among commas with a space after them, one without stands for thousands or decimals.
        stands_out = has_spaces and re.fullmatch(r"-?([1-9]\d{0,2},\d{3}|0,\d+)", typed)
        if is_padded or stands_out:
            raise InputError(
                f"{origin}:{left.start_mark.line + 1}: inside […] a comma ends a value, so {typed!r} reads as two. "
                f"{NUMBER_ADVICE} If two are meant, put a space after the comma."
            )
