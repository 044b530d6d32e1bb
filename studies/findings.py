"""Puts the tables and charts of `evenbench report` on studies/runs into docs/findings.md, whose text it leaves alone.

A table follows a comment `<!-- RUN, HEADING, TITLE -->`: the first under that heading of the run's write-up whose first
column has that title. An image `findings/RUN/NAME.svg` is the write-up's chart of that name.
After `<!-- RUN by model -->` come the verdicts of a run that sweeps `model`.
"""

import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import evenbench
from evenbench.report.sentences import format_speedup
from evenbench.util.units import format_seconds

RUNS = Path(__file__).with_name("runs")
PAGE = Path(__file__).parents[1] / "docs" / "findings.md"
TABLE = re.compile(r"^(<!-- (.+), (.+), (.+) -->\n)(?:\|.*\n)*", re.MULTILINE)
BY_MODEL = re.compile(r"^(<!-- (\S+) by model -->\n)(?:\|.*\n)*", re.MULTILINE)
CHART = re.compile(r"\]\((findings/([^/]+)/([^)]+))\)")


@cache
def write_up(run):
    """Return its text, and its charts by name."""
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.md")
        report = [sys.executable, "-m", "evenbench", "report", RUNS / run, "-o", page]
        subprocess.run(report, check=True, capture_output=True)
        return page.read_text("utf-8"), {path.name: path.read_text("utf-8") for path in Path(folder).glob("*/*.svg")}


def table(run, heading, title):
    pattern = rf"^#+ {re.escape(heading)}[\s\S]*?^(\| {re.escape(title)} \|.*\n(?:\|.*\n)+)"
    if not (found := re.search(pattern, write_up(run)[0], re.MULTILINE)):
        raise LookupError(f"the write-up of {run} has no table {title!r} under {heading!r}")
    return found[1]


def by_model(run):
    rankings = evenbench.open_run(RUNS / run).analysis.rankings
    names = [row.label for row in rankings[0].rows]
    lines = [["model", *names, "fastest"], ["---", "--:", *["---"] * len(names)]]
    for ranking in rankings:
        baseline, *others = ranking.results
        verdicts = [f"{result.verdict}, {format_speedup(result.speedup)}" for result in others]
        fastest = "tie" if ranking.summary.lead_verdict == "tie" else ranking.summary.fastest or "unknown"
        lines.append([baseline.params["model"], format_seconds(baseline.metrics["step_s"].value), *verdicts, fastest])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def fresh_files():
    text = TABLE.sub(lambda old: old[1] + table(*old.groups()[1:]), PAGE.read_text("utf-8"))
    text = BY_MODEL.sub(lambda old: old[1] + by_model(old[2]), text)
    return {PAGE: text} | {PAGE.parent / path: write_up(run)[1][name] for path, run, name in CHART.findall(text)}


if __name__ == "__main__":
    for path, content in fresh_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")
