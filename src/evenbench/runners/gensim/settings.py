"""The job in gensim's words, and what a trained model says that it did."""

from __future__ import annotations

from typing import Any

import gensim

from evenbench.runners.word_job import WordJob


def arguments(job: WordJob) -> dict[str, Any]:
    return {
        # Each worker reads the file for itself, free of the interpreter's lock.
        "corpus_file": job.corpus,
        "vector_size": job.dimensions,
        "window": job.window,
        "hs": int(job.objective == "hierarchical"),
        "negative": job.negative,
        "ns_exponent": job.noise_exponent or 0.0,
        "sample": job.sample,
        "min_count": job.min_count,
        "epochs": job.epochs,
        "alpha": job.lr,
        "min_alpha": job.min_lr,
        "seed": job.seed,
        "workers": job.threads,
    }


def report_work(job: WordJob, model: Any) -> None:
    tokens = model.wv.expandos["count"].sum()
    job.report_work({"gensim": gensim.__version__}, tokens, vocabulary=len(model.wv))
