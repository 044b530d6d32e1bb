"""Trains word2vec in fastText, with subwords off."""

from __future__ import annotations

from importlib.metadata import version

import fasttext
import numpy as np

from evenbench.runners.word_job import WordJob


def main() -> None:
    job = WordJob()
    # Its `train_unsupervised` takes no seed, so this goes to the bindings under it.
    bindings = fasttext.FastText.fasttext
    arguments = bindings.args()
    settings = {"input": job.corpus, "seed": job.seed, "thread": job.threads, "verbose": 1}
    settings |= {"model": getattr(bindings.model_name, job.architecture), "minn": 0, "maxn": 0, "bucket": 0}
    settings |= {"loss": bindings.loss_name.ns if job.negative else bindings.loss_name.hs, "neg": job.negative}
    settings |= {"dim": job.dimensions, "ws": job.window, "t": job.sample or 1.0, "minCount": job.min_count}
    # Tokens are in lower case, so none is taken for a label.
    settings |= {"epoch": job.epochs, "lr": job.lr, "label": "LABEL"}
    for name, value in settings.items():
        setattr(arguments, name, value)
    model = bindings.fasttext()
    bindings.train(model, arguments)
    words, counts = model.getVocab("strict")
    job.save(words, np.array(model.getInputMatrix(), copy=False))
    tokens = sum(count for word, count in zip(words, counts, strict=True) if word != fasttext.EOS)
    notes = []
    if job.threads < 10:
        notes.append(f"initialises only {job.threads} in 10 of its vectors, a tenth per thread")
    job.report_work({"fasttext": version("fasttext")}, tokens, notes, noise_exponent=0.5, min_lr=0)


if __name__ == "__main__":
    main()
