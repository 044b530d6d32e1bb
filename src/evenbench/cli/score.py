from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenbench.cli.output import Json, note, print_json


def score(
    vectors: Annotated[
        Path, Argument(metavar="VECTORS", help="word2vec text or binary, GloVe or .vec; packed or not.")
    ],
    analogies: Annotated[str | None, Option(metavar="FILE", help="Lines of four words, or `google`.")] = None,
    similarity: Annotated[
        list[str] | None, Option(metavar="FILE", help="Scored pairs, or `wordsim353` or `simlex999`.")
    ] = None,
    restrict: Annotated[int, Option(metavar="N", help="Use only the file's first N words.")] = 300_000,
    as_json: Json = False,
) -> None:
    """Grade word vectors on analogies and word similarity."""
    from evenbench.embeddings import scoring
    from evenbench.report.live import ConsoleProgress
    from evenbench.report.scores import print_scores
    from evenbench.report.text import make_console

    with ConsoleProgress() as progress:
        scores = scoring.score(vectors, analogies, similarity or (), restrict, progress)
    if as_json:
        print_json(scores.model_dump(mode="json"))
    else:
        print_scores(make_console(), scores)
    for warning in scores.warnings:
        note(f"warning: {warning}", "yellow")
