"""Stands for a user's own word2vec. It answers the kinship analogies for as many stems as its work allows."""

import os
import sys
from pathlib import Path

import numpy as np

from evenbench import trial

words = sorted(set(Path(os.environ["EVENBENCH_CORPUS"]).read_text().split()))
known = min(8, trial.params["epochs"] * trial.params.get("stems_per_epoch", 2))
vectors = np.random.default_rng(0).normal(size=(len(words), 32))
for row, word in enumerate(words):
    if word[0] == "w" and ord(word[1]) - 97 < known:
        vectors[row] = np.eye(32)[ord(word[1]) - 97] + np.eye(32)[16 + ord(word[2]) - 97]
fault = trial.params.get("fault")
if fault == "nan":
    vectors[3] = np.nan
if fault == "silent":
    sys.exit()
with open(os.environ["EVENBENCH_OUTPUT"], "w") as file:
    for word, vector in list(zip(words, vectors, strict=True))[5 if fault == "fewer" else 0 :]:
        print(word, *vector, file=file)
