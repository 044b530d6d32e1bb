"""`evenbench score` against gensim's load and `evaluate_word_analogies`, whole processes, side by side.

The vectors are made up so that 84% of the questions come out right, more than with real ones. That matters: a right
answer takes the search through the whole vocabulary, and a wrong one leaves it early.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import HERE, options, ratio

from evenbench.datasets.wordeval import WORDEVAL
from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress


def made_up(questions, count, dimensions, noise):
    random, rows = np.random.default_rng(0), {}
    for section in questions.read_text().lower().split(": ")[1:]:
        offset = random.normal(size=dimensions)
        for first, second, *_ in map(str.split, section.splitlines()[1:]):
            rows.setdefault(first, random.normal(size=dimensions))
            rows.setdefault(second, rows[first] + offset + noise * random.normal(size=dimensions))
    rows |= {f"filler{number}": random.normal(size=dimensions) for number in range(count - len(rows))}
    return [(word, rows[word].astype("<f4")) for word in random.permutation(list(rows))]


def timed(*arguments):
    started = time.monotonic()
    printed = subprocess.check_output(arguments)
    return time.monotonic() - started, json.loads(printed)


if __name__ == "__main__":
    chosen = options(__doc__, words=100_000, dimensions=100, noise=1.2, rounds=3, formats=["txt", "bin"])
    questions = WORDEVAL.ensure(Progress()) / "questions-words.txt"
    python = prepare_environment(Contender(name="gensim", use="gensim"), None, Progress()).python
    rows = made_up(questions, chosen.words, chosen.dimensions, chosen.noise)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in chosen.formats:
            with (path := Path(folder, f"vectors.{suffix}")).open("wb") as file:
                file.write(b"%d %d\n" % (len(rows), chosen.dimensions))
                for word, row in rows:
                    values = row.tobytes() if suffix == "bin" else b" ".join(b"%f" % value for value in row.tolist())
                    file.write(f"{word} ".encode() + values + b"\n")
            ours, theirs = [], []
            for _ in range(chosen.rounds):
                ours.append(timed(sys.executable, "-m", "evenbench", "score", path, "--analogies", questions, "--json"))
                theirs.append(
                    timed(python, HERE.parent / "tests/scripts/gensim_scores.py", path, questions, "", "300000")
                )
            (own_s, own), (their_s, their) = zip(*ours, strict=True), zip(*theirs, strict=True)
            counts = own[0]["analogies"]["correct"], their[0]["counts"]["Total accuracy"][0]
            times = f"{np.mean(own_s):.2f} s against {np.mean(their_s):.1f} s"
            print(f"{suffix}: {times}: {ratio(their_s, own_s)} times as fast; right answers: {counts}")
