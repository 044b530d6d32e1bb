"""Reads the commands, YAML blocks, links and anchors out of the README and docs/."""

import re
import shlex
from collections import Counter
from functools import cache

from markdown_it import MarkdownIt
from support import ROOT

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
SHELLS = ("sh", "bash", "shell", "console")
OPTIONAL = re.compile(r" \[(-[^\]]*)\](\.\.\.)?")


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def spans_of(page):
    return [child for token in tokens_of(page) for child in token.children or ()]


def blocks_of(page, *languages):
    return [token.content for token in tokens_of(page) if token.type == "fence" and token.info in languages]


def command_lines(page):
    """Of shell blocks and of the text. One with [options] comes without and with them all."""
    lines = [line for block in blocks_of(page, *SHELLS) for line in block.replace("\\\n", "").splitlines()]
    lines += [
        span.content for span in spans_of(page) if span.type == "code_inline" and span.content[:10] == "evenbench "
    ]
    lines = [re.sub(r"(^|\s+)#.*", "", line).strip() for line in lines]
    forms = (OPTIONAL.sub(options, line) for line in lines for options in ("", r" \1"))
    return [form for form in dict.fromkeys(forms) if form]


def commands_in(line):
    """Split at `&&`, and leave out where the output goes."""
    commands = (re.sub(r" >>? \S+$", "", command) for command in line.split(" && "))
    return [[word.removesuffix("...") for word in shlex.split(command)] for command in commands]


def relative_links(page):
    targets = (span.attrs.get("href") or span.attrs.get("src") for span in spans_of(page))
    return [target for target in targets if target and not re.match(r"\w+:", target)]


def anchors_of(page):
    """As GitHub makes them."""
    tokens, seen, anchors = tokens_of(page), Counter(), set()
    for title in (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"):
        anchor = re.sub(r"[^\w\- ]", "", "".join(span.content for span in title.children).lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors
