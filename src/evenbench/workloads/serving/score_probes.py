"""Ask a server for the embeddings or the scores of fixed texts, which the check compares."""

from __future__ import annotations

from evenbench.loadgen.scores import ScoreReply
from evenbench.loadgen.target import CompletionRequest, Target
from evenbench.loadgen.untimed import ServerError, ask
from evenbench.workloads.serving.quality_eval import OPENINGS

#: Each has an answer among the openings. Stored scores pair by position: only append.
QUERIES = (
    "How do I fix the chain of a bicycle?",
    "Why learn another language?",
    "What did the probe find under the ice?",
    "What goes into a soup?",
)


def probe(target: Target, texts_at_once: int) -> list[list[float]]:
    """Return each text's embedding, or each query's scores.

    The texts go in batches as in the load, since a mistake in padding shows only there.
    """
    batches = [list(OPENINGS[start : start + texts_at_once]) for start in range(0, len(OPENINGS), texts_at_once)]
    if target.endpoint == "embeddings":
        return [vector for texts in batches for vector in values_of(target, CompletionRequest("", 0, texts=texts))]
    scores = []
    for query in QUERIES:
        replies = [values_of(target, CompletionRequest(query, 0, texts=texts)) for texts in batches]
        scores.append([values[0] for reply in replies for values in reply])
    return scores


def values_of(target: Target, request: CompletionRequest) -> list[list[float]]:
    reply = ask(target, request)
    assert isinstance(reply, ScoreReply)
    if reply.failure:
        raise ServerError(f"failed a request of the check: {reply.message}")
    try:
        return [[float(f"{number:.6g}") for number in values] for values in reply.values()]
    except ValueError as error:
        raise ServerError(f"gave a reply that can't be used: {error}. Does its model suit this endpoint?") from None
