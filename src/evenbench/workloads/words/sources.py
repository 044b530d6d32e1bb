"""Streams the text of a corpus: plain, a Wikipedia dump, or what WikiExtractor makes of one."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from evenbench.envs import optional
from evenbench.errors import InputError
from evenbench.util import archives
from evenbench.util.text import as_text, is_utf16

PIECE = 2**18
MAX_RECORD = 2**26
EXTRACTOR_TAG = re.compile(r'<doc(?: +\w+="[^"]*")* *>|^<doc id=.*>$|</doc>')
JSON_LINES = re.compile(rb'(\xef\xbb\xbf)?\{ *(?=")[^\n]*?"text" *:')
#: Footnotes and tables are no prose, and neither are links to files, categories and other languages.
NOT_PROSE = re.compile(r"<ref[^>]*/>|<ref[^>]*>[^<]*</ref>|^\{\|(?:(?!^\{\|).)*?^\|\}", re.S | re.M)


def pieces(path: Path) -> Iterator[str]:
    """Yield bounded pieces of text. One that ends a line ends with a newline, and no other holds one."""
    for name, stream in archives.members(path):
        with archives.reading(name):
            head = stream.peek()[:4096]
            if b"\0" in head and not is_utf16(stream):
                raise InputError(f"{name} is not text. Give text, as it is or in gz, bz2, xz or zip.")
            if re.match(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<mediawiki", head):
                yield from _articles(name, stream)
            else:
                text = as_text(stream)
                yield from _records(name, text) if JSON_LINES.match(head) else _plain(text)
        yield "\n"


def _plain(text: io.TextIOWrapper) -> Iterator[str]:
    while piece := text.readline(PIECE):
        yield EXTRACTOR_TAG.sub(" ", piece) if "doc" in piece else piece


def _records(name: str, text: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD), ""), 1):
        try:
            yield from _lines(json.loads(line)["text"] if line.strip() else "")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            problem = "expected JSON with a `text`, of up to 64 MiB. Is the file cut short?"
            raise InputError(f"{name}, line {number:,}: {problem}") from None


def _articles(name: str, stream: io.BufferedReader) -> Iterator[str]:
    try:
        events = ElementTree.iterparse(stream, ("start", "end"))
        _, root = next(events)
        for event, element in events:
            if event != "end" or element.tag.rpartition("}")[2] != "page":
                continue
            is_article = element.findtext("{*}ns", "0") == "0" and element.find("{*}redirect") is None
            if is_article:
                yield from _lines(_prose(element.findtext("{*}revision/{*}text", "")))
            root.clear()
    except ElementTree.ParseError as error:
        raise InputError(f"{name} is cut short or damaged: {error}. Get it again, or set `tokens` lower.") from None


def _prose(markup: str) -> str:
    optional.require(optional.WIKIPEDIA)
    import mwparserfromhell

    article = mwparserfromhell.parse(NOT_PROSE.sub("", markup))
    for link in article.filter_wikilinks():
        if re.match(r":?[\w-]+:\S", str(link.title)):
            link.text = " "
    return str(article.strip_code())


def _lines(text: str) -> Iterator[str]:
    return (f"{line}\n" for line in text.splitlines())
