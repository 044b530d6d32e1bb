"""Puts the tables and charts of `evenbench report` on studies/runs into the findings, whose text it leaves alone.

A table follows a comment `<!-- RUN, HEADING, TITLE -->`: the first under that heading of the run's write-up whose first
column has that title. An image `RUN/NAME.svg` is the write-up's chart of that name.
After `<!-- RUN by model -->` come the verdicts of a run that sweeps `model`, and after `<!-- verdicts -->` their count.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import evenbench
from evenbench.report.sentences import format_speedup
from evenbench.util.units import format_seconds

RUNS = Path(__file__).with_name("runs")
DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS / "findings.md", *sorted(DOCS.glob("findings/*.md"))]
TABLE = re.compile(r"^(<!-- (.+), (.+), (.+) -->\n)(?:\|.*\n)*", re.MULTILINE)
BY_MODEL = re.compile(r"^(<!-- (\S+) by model -->\n)(?:\|.*\n)*", re.MULTILINE)
TALLY = re.compile(r"^(<!-- verdicts -->\n)(?:\|.*\n)*", re.MULTILINE)
CHART = re.compile(r"\]\(((?:findings/)?([^/)]+)/([^/)]+\.svg))\)")
VERDICTS = ("faster", "slower", "tie", "unknown")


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


def as_table(lines):
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def by_model(run):
    rankings = evenbench.open_run(RUNS / run).analysis.rankings
    names = [row.label for row in rankings[0].rows]
    lines = [["model", *names, "fastest"], ["---", "--:", *["---"] * len(names)]]
    for ranking in rankings:
        baseline, *others = ranking.results
        verdicts = [f"{result.verdict}, {format_speedup(result.speedup)}" for result in others]
        fastest = "tie" if ranking.summary.lead_verdict == "tie" else ranking.summary.fastest or "not shown"
        lines.append([baseline.params["model"], format_seconds(baseline.metrics["step_s"].value), *verdicts, fastest])
    return as_table(lines)


def verdicts_of(run):
    return Counter(row["verdict"] for row in evenbench.open_run(run).results if row["verdict"] in VERDICTS)


def tally():
    counts = sum(map(verdicts_of, RUNS.iterdir()), Counter())
    return as_table([["verdicts", *VERDICTS], ["--:"] * 5, [counts.total(), *(counts[name] for name in VERDICTS)]])


def fresh_files():
    files = {}
    for page in PAGES:
        text = TABLE.sub(lambda old: old[1] + table(*old.groups()[1:]), page.read_text("utf-8"))
        text = BY_MODEL.sub(lambda old: old[1] + by_model(old[2]), text)
        files[page] = TALLY.sub(lambda old: old[1] + tally(), text)
        files |= {page.parent / path: write_up(run)[1][name] for path, run, name in CHART.findall(text)}
    return files


if __name__ == "__main__":
    for path, content in fresh_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")
