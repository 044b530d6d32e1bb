"""The parameters of word2vec and doc2vec."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evenbench.datasets.wordeval import SIMILARITY
from evenbench.embeddings.scoring import DEFAULT_RESTRICT
from evenbench.workloads import NOT_WORK, Settings

SPELLINGS = {"skipgram": "skipgram", "sg": "skipgram", "ns": "negative", "negativesampling": "negative"}
SPELLINGS |= {"hs": "hierarchical", "hierarchicalsoftmax": "hierarchical"}


def _count(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("needs a number, such as 5000000 or 5M")
    match = re.fullmatch(r"(\d{1,12}(?:\.\d*)?) ?([kmb])", str(value).strip().lower())
    return round(float(match[1]) * 1000 ** (1 + "kmb".index(match[2]))) if match else value


Spelled = BeforeValidator(lambda value: SPELLINGS.get(re.sub("[-_ ]", "", str(value)), value))
Count = Annotated[int, Field(ge=1), BeforeValidator(_count, json_schema_input_type=int | str)]


class TextSettings(Settings):
    corpus: str = Field("text8", min_length=1, description="text8, sotu, or a file or folder of text or of Wikipedia")
    tokenizer: Literal["letters", "ascii", "spaces"] = Field("letters", description="What makes a token")
    tokens: Count | None = Field(None, description="Use only so many, from the corpus's start")
    epochs: int = Field(4, ge=1, le=10_000)
    objective: Annotated[Literal["negative", "hierarchical"], Spelled] = "negative"
    dimensions: int = Field(100, ge=2, le=4096)
    window: int = Field(5, ge=1, le=100, description="The most words on each side; redrawn for each word")
    negative: int = Field(5, ge=1, le=100, description="Noise words per example")
    noise_exponent: float = Field(0.75, ge=0, le=1, description="Noise words are drawn by their count to this power")
    sample: float = Field(1e-3, ge=0, lt=1, description="The threshold for thinning frequent words; 0 is off")
    min_count: int = Field(5, ge=1, description="Rarer words are left out")
    lr: float = Field(0.025, gt=0, le=1000, description="The first learning rate, which falls linearly")
    min_lr: float | None = Field(None, ge=0, description="The last learning rate; by default lr ÷ 10,000")
    quality_margin: Annotated[float, NOT_WORK] = Field(
        0.03, ge=0, le=1, description="How far apart equal qualities may lie"
    )


class Word2vecSettings(TextSettings):
    architecture: Annotated[Literal["skipgram", "cbow"], Spelled] = "skipgram"
    batch_size: int | None = Field(None, ge=1, le=65_536, description="For torch, tensorflow and dl4j")
    target: float | None = Field(0.2, gt=0, le=1, description="The analogy accuracy to which time is measured")
    analogies: str = Field("google", min_length=1, description="A file of questions")
    similarity: list[str] = Field(list(SIMILARITY), max_length=20, description="Files of scored pairs")
    restrict: Count = Field(DEFAULT_RESTRICT, description="Grading knows only so many of the most frequent words")


class Doc2vecSettings(TextSettings):
    # A document's vector is trained only while that document is read, so it needs more passes than a word's.
    epochs: int = Field(20, ge=1, le=10_000)
    architecture: Literal["dbow", "dm"] = "dbow"
    document_tokens: int = Field(100, ge=2, le=1000, description="The length of each half of a passage")
