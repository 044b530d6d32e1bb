"""Parses a command line with the grammar of bash."""

from __future__ import annotations

import tree_sitter_bash
from tree_sitter import Language, Node, Parser


def syntax_tree(source: bytes) -> Node:
    return Parser(Language(tree_sitter_bash.language())).parse(source).root_node
