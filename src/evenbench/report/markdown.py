"""The report as a write-up in Markdown, with its charts as files."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evenbench.report.document import TEMPLATES, contents
from evenbench.report.svg import Chart
from evenbench.report.text import printable
from evenbench.report.view import Report
from evenbench.util.files import slug

#: What could start markup, a table's next cell, mathematics, a link, a mention or a list.
SPECIAL = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b"})


def write_up(report: Report, chart_folder: str | None, folder: Path = Path()) -> tuple[str, dict[str, str]]:
    """Return the text, and the charts by file name. Without a folder for them there are no charts."""
    files: dict[str, str] = {}
    style = f"<style>{(TEMPLATES / 'charts.css').read_text(encoding='utf-8')}</style>"

    def image(chart: Chart) -> Markup:
        name = f"{len(files) + 1}-{slug(chart.name)}.svg"
        opening, _, drawing = chart.svg.partition(">")
        files[name] = f'{opening} width="560">{style}<rect width="100%" height="100%" fill="#fff"/>{drawing}'
        return Markup(f"![{escape(chart.title)}]({quote(f'{chart_folder}/{name}')})")

    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape(str(value)),
    )
    template = environment.get_template("write_up.md")
    text = template.render(contents(report, folder), image=image, fenced=_fenced, has_charts=chart_folder is not None)
    return re.sub(r"\n{3,}", "\n\n", text), files


def escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", " ".join(printable(text).split())).translate(ENTITIES)


def _fenced(text: str, language: str = "text") -> Markup:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Markup(f"{fence}{language}\n{printable(text)}\n{fence}")
