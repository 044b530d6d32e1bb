"""The scores of word vectors, on a terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Table

from evenbench.records.scores import Count, Scores
from evenbench.report.text import plain, say


def print_scores(console: Console, scores: Scores) -> None:
    facts = scores.vectors
    say(console, f"{facts.words:,} words of {facts.dimensions} dimensions, as {facts.format}.", "bold")
    say(console, f"Words past the first {scores.restrict:,} count as unknown. Letter case is ignored.", "dim")
    if analogies := scores.analogies:
        table = _table("analogies", "accuracy", "correct", "answered", "total", "coverage")
        for name, count in analogies.sections.items():
            table.add_row(*map(plain, (name, *_figures(count))))
        table.add_section()
        kinds = {"semantic": analogies.semantic, "syntactic": analogies.syntactic} if analogies.syntactic.total else {}
        for name, count in (kinds | {"all": analogies}).items():
            table.add_row(name, *_figures(count), style="bold")
        console.print()
        console.print(table)
    if scores.similarity:
        table = _table("similarity", "Spearman", "pairs", "missing", "coverage")
        for name, score in scores.similarity.items():
            spearman = "–" if score.spearman is None else f"{score.spearman:.3f}"
            table.add_row(plain(name), spearman, f"{score.pairs:,}", f"{score.missing:,}", _percent(score.coverage))
        console.print()
        console.print(table)


def _table(first: str, *titles: str) -> Table:
    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold")
    table.add_column(first, overflow="fold")
    for title in titles:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _figures(count: Count) -> list[str]:
    numbers = (f"{number:,}" for number in (count.correct, count.answered, count.total))
    return [_percent(count.accuracy), *numbers, _percent(count.coverage)]


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"
