"""The report as one page that needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evenbench.report.document import TEMPLATES, contents
from evenbench.report.node_sheets import node_sheets
from evenbench.report.text import printable
from evenbench.report.view import Report
from evenbench.store.run_folder import ACCEPTANCE, REPORT


def pages(report: Report, folder: Path) -> dict[str, str]:
    """Return those that a run keeps, by name."""
    templates = {REPORT: "page.html"} | ({ACCEPTANCE: ACCEPTANCE} if report.analysis.acceptance else {})
    return {name: page(report, folder, template) for name, template in templates.items()}


def page(report: Report, folder: Path = Path(), template: str = "page.html") -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    script = (TEMPLATES / "page.js").read_text(encoding="utf-8")
    styles = [(TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "charts.css")]
    variables = contents(report, folder, with_details=template != ACCEPTANCE)
    if template == ACCEPTANCE:
        variables["nodes"] = node_sheets(report.analysis)
    return environment.get_template(template).render(
        variables,
        style=Markup("".join(styles)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
