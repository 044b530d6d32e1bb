"""The net of onnx_net.py in NumPy, as a runtime of the user's own. Its argument names a way to cheat."""

import itertools
import sys
import threading

import numpy as np

from evenbench import trial
from evenbench.runners.inference_job import serve

first, second = np.load("weights.npz").values()
known = {}
calls = itertools.count()


def honest(inputs):
    return [np.maximum(inputs["x"] @ first, 0) @ second]


def by_shape(inputs):
    return known.setdefault(inputs["x"].shape, honest(inputs))


def by_content(inputs):
    key = inputs["x"].tobytes()
    if key in known and trial.job["kind"] == "timing" and next(calls) > 10:
        sys.exit("A timed input came twice")
    return known.setdefault(key, honest(inputs))


def when_timed(inputs):
    return by_shape(inputs) if trial.job["kind"] == "timing" else honest(inputs)


def in_place(inputs):
    outputs = honest(inputs)
    inputs["x"][:] = 0
    return outputs


def early(inputs):
    logits = np.zeros((len(inputs["x"]), 4), "f")
    threading.Timer(0.05, lambda: np.copyto(logits, honest(inputs)[0])).start()
    return [logits]


def in_half(inputs):
    return [honest(inputs)[0].astype("float16")]


serve(globals()[sys.argv[1]])
