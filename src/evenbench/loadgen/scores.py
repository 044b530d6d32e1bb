"""Reads the reply to a request for embeddings or for a reranking."""

from __future__ import annotations

import base64
import math
from array import array

import msgspec
from msgspec import Raw, Struct

from evenbench.loadgen.events import TokenUsage, error_message
from evenbench.loadgen.reply import Reply
from evenbench.loadgen.target import CompletionRequest


class Scores(Struct):
    #: OpenAI's and Voyage's name, and then Cohere's and Jina's. Left unparsed, since a load only counts them.
    data: list[Raw] | None = None
    results: list[Raw] | None = None
    usage: TokenUsage | None = None


class Item(Struct):
    index: int | None = None
    embedding: list[float] | str | None = None
    relevance_score: float | None = None
    score: float | None = None


_decode = msgspec.json.Decoder(Scores | list[Raw]).decode


class ScoreReply(Reply):
    """A whole document, with a vector or a score for each text that was sent."""

    __slots__ = ("_expected", "_items")

    def __init__(self, expected: int) -> None:
        super().__init__()
        self._is_document = True
        self._expected = expected
        self._items: list[Raw] = []

    def values(self) -> list[list[float]]:
        """Return each text's vector, or its score in a list of one, in the order sent. Raises ValueError."""
        items = [msgspec.json.decode(item, type=Item) for item in self._items]
        by_index = {place if item.index is None else item.index: _values_of(item) for place, item in enumerate(items)}
        if sorted(by_index) != list(range(len(items))):
            raise ValueError("its indices are not those of the texts")
        values = [by_index[index] for index in range(len(items))]
        if not all(numbers and all(map(math.isfinite, numbers)) for numbers in values):
            raise ValueError("a text has no finite embedding or score")
        return values

    def _read_document(self, data: bytes, now: float) -> None:
        try:
            document = _decode(data)
        except (ValueError, RecursionError):
            document = []
        if isinstance(document, list):  # As Text Embeddings Inference reranks.
            document = Scores(document)
        self._items = document.data or document.results or []
        self.first_event = data
        self.usage = document.usage
        if self.usage and self.usage.prompt_tokens is None:
            self.usage.prompt_tokens = self.usage.total_tokens
        if not self._items:
            self.fail("malformed", f"the reply holds no embeddings or scores: {error_message(data)}")
        elif len(self._items) != self._expected:
            self.fail("malformed", f"the reply has results for {len(self._items):,} of {self._expected:,} texts")


def reply_to(request: CompletionRequest) -> Reply:
    return ScoreReply(len(request.texts)) if request.texts else Reply()


def _values_of(item: Item) -> list[float]:
    if isinstance(item.embedding, str):
        return array("f", base64.b64decode(item.embedding)).tolist()
    score = item.score if item.relevance_score is None else item.relevance_score
    return item.embedding or ([] if score is None else [score])
