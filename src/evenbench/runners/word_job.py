"""The job of word2vec and doc2vec, as every adapter reads it. All write word2vec's binary format."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from evenbench import trial


class WordJob:
    def __init__(self) -> None:
        spec = trial.job["spec"]
        self.corpus: str = trial.job["inputs"]["corpus"]
        self.output: str = trial.job["output"]
        self.seed: int = trial.job["seed"]
        self.threads: int = trial.job["threads"]
        self.device: str = trial.job["device"]
        self.options: dict[str, Any] = trial.job["options"]
        self.batch_size: int | None = trial.params.get("batch_size")
        self.architecture: str = spec["architecture"]
        self.objective: str = spec["objective"]
        self.dimensions: int = spec["dimensions"]
        self.window: int = spec["window"]
        #: 0 under hierarchical softmax.
        self.negative: int = spec["negative"]
        self.noise_exponent: float | None = spec["noise_exponent"]
        self.sample: float = spec["sample"]
        self.min_count: int = spec["min_count"]
        self.epochs: int = spec["epochs"]
        self.lr: float = spec["lr"]
        self.min_lr: float = spec["min_lr"]
        self.lines: int = spec["lines"]

    def report_work(self, versions: dict[str, str], corpus_tokens: int, notes: Iterable[str] = (), **done: Any) -> None:
        """Say what was really done. `corpus_tokens` is the implementation's own count of its vocabulary's words."""
        handed_on = {name: getattr(self, name) for name in ("architecture", "objective", "negative", "sample")}
        work = handed_on | {"tokens": int(corpus_tokens) * self.epochs} | done
        trial.describe(frameworks=versions, work=work, notes=list(notes))

    def save(self, names: Iterable[object], vectors: Any) -> None:
        with open(self.output, "wb") as file:
            file.write(b"%d %d\n" % vectors.shape)
            for name, vector in zip(names, vectors.astype("<f4", copy=False), strict=True):
                file.write(f"{name} ".encode() + vector.tobytes() + b"\n")
