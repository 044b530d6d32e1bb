"""What `score` prints. Its JSON is a contract."""

from __future__ import annotations

from evenbench.records import FORMAT, Record


class Count(Record):
    #: Correct ÷ answered.
    accuracy: float | None
    correct: int
    answered: int
    total: int
    #: Answered ÷ total.
    coverage: float | None


class AnalogyScores(Count):
    semantic: Count
    #: The sections whose names start with "gram".
    syntactic: Count
    sections: dict[str, Count]


class Similarity(Record):
    spearman: float | None
    #: Those that were scored.
    pairs: int
    missing: int
    coverage: float


class VectorFacts(Record):
    format: str
    words: int
    #: Those within the limit.
    used: int
    dimensions: int


class Scores(Record):
    format: int = FORMAT
    vectors: VectorFacts
    restrict: int
    analogies: AnalogyScores | None
    similarity: dict[str, Similarity]
    warnings: list[str] = []
