from __future__ import annotations

import gc
import io
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from evenbench.cli.output import Json, note, print_json, results_document
from evenbench.errors import InputError

if TYPE_CHECKING:
    from evenbench.report.view import Report


class Format(StrEnum):
    terminal = "terminal"
    html = "html"
    md = "md"
    csv = "csv"
    json = "json"
    acceptance = "acceptance"


class RankOn(StrEnum):
    time = "time"
    cost = "cost"


SUFFIXES = {f".{form}": form for form in Format} | {".htm": Format.html, ".markdown": Format.md}


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders or zip files. The first has the baseline.")],
    form: Annotated[
        Format | None, Option("--format", case_sensitive=False, help="By default, as the file's name says.")
    ] = None,
    as_json: Json = False,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Write to a file.")] = None,
    prices: Annotated[
        list[str] | None, Option("--price", metavar="[SITE=]PRICE", help="US dollars an hour, or CLOUD/INSTANCE.")
    ] = None,
    rank_by: Annotated[RankOn, Option(case_sensitive=False, help="What the verdicts are on.")] = RankOn.time,
    samples: Annotated[bool, Option("--samples", help="The raw samples, as CSV or JSON.")] = False,
) -> None:
    """Show the results of runs, side by side where they did the same work."""
    gc.disable()  # It would walk a large run's records again and again, and free none.
    from evenbench.api.reading import read_runs
    from evenbench.shapes import report_of

    if as_json and form not in (None, Format.json):
        raise InputError(f"--json and --format {form} don't go together. Give one.")
    if as_json:
        form = Format.json
    elif output and not form:
        form = SUFFIXES.get(output.suffix.lower())
    form = form or (Format.csv if samples else Format.terminal)
    if samples and form not in (Format.csv, Format.json):
        raise InputError("--samples needs --format csv or json.")
    if output is None and form in (Format.html, Format.acceptance) and sys.stdout.isatty():
        raise InputError("say where the page goes, as in: -o report.html")
    if output:
        _check_output(output, form, runs)
    analysis, errors = read_runs(runs, prices or (), "cost" if rank_by is RankOn.cost else "time")
    if output is None and form is Format.terminal:
        from evenbench.report.terminal import print_report
        from evenbench.report.text import make_console

        print_report(make_console(), report_of(analysis), with_ease=True)
    else:
        _write(_render(report_of(analysis), form, samples, output), output)
        for warning in analysis.warnings:
            note(f"warning: {warning}", "yellow")
    raise typer.Exit(InputError.exit_status if errors else 0)


def _check_output(output: Path, form: Format, runs: list[Path]) -> None:
    from evenbench.store.destinations import check_chart_folder, check_output_file

    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file, such as {output / 'report.html'}.")
    check_output_file(output, runs)
    if form is Format.md:
        check_chart_folder(_chart_folder(output))


def _chart_folder(output: Path) -> Path:
    return output.with_name(f"{output.stem}-charts")


def _render(report: Report, form: Format, samples: bool, output: Path | None) -> str:
    from evenbench.report import html, markdown, terminal, text, tidy
    from evenbench.util.files import write_atomically

    if form is Format.html:
        return html.page(report, output.parent if output else Path())
    if form is Format.acceptance:
        if not report.analysis.acceptance:
            raise InputError(
                "there is nothing to accept: the study had no `expect`, `each_node` or diagnostic workload."
            )
        return html.page(report, template="acceptance.html")
    if form is Format.csv:
        return tidy.as_csv(list(tidy.samples(report)) if samples else tidy.summaries(report.analysis))
    if form is Format.md:
        folder = output and _chart_folder(output)
        write_up, charts = markdown.write_up(
            report, folder.name if folder else None, output.parent if output else Path()
        )
        for name, chart in charts.items():
            write_atomically(Path(folder or "", name), chart)
        if not output:
            note("With -o FILE.md, the write-up has charts.")
        return write_up
    buffer = io.StringIO()
    if form is Format.terminal:
        terminal.print_report(text.make_console(file=buffer), report, with_ease=True)
    else:
        print_json(
            results_document(report.analysis) | ({"samples": list(tidy.samples(report))} if samples else {}), buffer
        )
    return buffer.getvalue()


def _write(content: str, output: Path | None) -> None:
    from evenbench.util.files import shell_path, write_atomically

    encoded = content.encode(errors="replace")
    if output is None:
        sys.stdout.buffer.write(encoded)
    elif output.exists() and not output.is_file():  # Such as /dev/stdout.
        output.write_bytes(encoded)
    else:
        write_atomically(Path(os.path.realpath(output)), encoded)
        note(f"Wrote {shell_path(output)}")
