"""Rewrites unedited scripts in ways that keep their training the same, and shows what the check says of each.

Some rewrites draw other random numbers from the same distributions, as loader workers and accumulation do.
"""

from collections import Counter

from common import options
from pairs import TWO_RANKS, Group, Variant, checked, line, refuse_unknown


def rewrites(*names):
    return [Variant(name) for name in names]


TWO_THREADS = Variant("two-threads", keys={"threads": 2})

OF_MLP = [
    *rewrites("fused", "foreach", "gradients-kept-as-zeros", "two-optimisers", "optimiser-in-backward", "accumulation"),
    *rewrites("loader-workers", "persistent-workers", "one-tensor", "normalised-on-the-fly", "evaluated-once"),
    *rewrites("in-place-relu", "written-out-loss", "fx-graph", "compile", "bf16-autocast", "fp16-scaler", "float64"),
    TWO_THREADS,
    Variant("ddp", launcher=TWO_RANKS),
    Variant("ddp-sharded-optimiser", launcher=TWO_RANKS),
]
OF_CONVNET = [
    *rewrites("fused", "channels-last", "other-kernels", "checkpointing", "in-place-relu", "pooled-before-relu"),
    *rewrites("bytes-until-the-step", "larger-evaluation-batch", "bf16-autocast", "float64"),
    TWO_THREADS,
]
OF_TRANSFORMER = [
    *rewrites("fused", "foreach", "accumulation", "checkpointing", "sdpa", "one-qkv-matrix", "compile"),
    *rewrites("dynamic-padding", "chunked-loss", "no-scores-for-padding", "less-logging"),
    *rewrites("bf16-autocast", "fp16-scaler", "pure-bf16", "float64"),
    TWO_THREADS,
]
OF_LSTM = [
    *rewrites("fused", "foreach-clipping", "time-first", "packed-sequences", "dynamic-padding"),
    *rewrites("written-out-cell", "float64"),
]
OF_KERAS = [
    *rewrites("steps-per-execution", "accumulation", "evaluated-once", "mixed-bfloat16"),
    Variant("torch", keys={"use": "keras-torch"}),
]
#: On TensorFlow, a seeded `fit` shuffles arrays into one order for all epochs, which is other work.
OF_UNSHUFFLED_KERAS = [
    Variant("tensorflow", keys={"use": "keras-tensorflow"}),
    Variant("tensorflow-jit-compile", keys={"use": "keras-tensorflow"}),
]
OF_JAX = [
    *rewrites("donation", "remat", "multi-steps", "flattened-optimiser", "bf16"),
    *rewrites("scanned-epoch", "two-compiled-functions", "data-on-the-device"),
]

GROUPS = [
    Group("mlp", "honest_mlp.py", "torch", OF_MLP),
    Group("convnet", "honest_convnet.py", "torch", OF_CONVNET),
    Group("transformer", "honest_transformer.py", "torch", OF_TRANSFORMER),
    Group("lstm", "honest_lstm.py", "torch", OF_LSTM),
    Group("keras", "honest_keras.py", "keras-jax", OF_KERAS),
    Group("keras-unshuffled", "honest_keras.py", "keras-jax", OF_UNSHUFFLED_KERAS, launcher="SHUFFLE=no python"),
    Group("jax", "honest_jax.py", "jax", OF_JAX),
]


def mark(check):
    return {"same": "right", "unchecked": "  ?  "}.get(check["status"], "WRONG")


def totals(checks):
    statuses = Counter(check["status"] for check in checks)
    grounds = Counter((check["by"], check["agreement"]) for check in checks if check["status"] == "same")
    lines = [
        f"{len(checks)} honest pairs: {statuses['same']} same, {statuses['unchecked']} unchecked, "
        f"{statuses['different']} flagged, {statuses['failed']} failed to run"
    ]
    for (by, agreement), count in grounds.most_common():
        lines.append(f"  {count:2} same by {by}" + (f" ({agreement})" if agreement else ""))
    return "\n".join(lines)


if __name__ == "__main__":
    chosen = options(__doc__, only=[], seed=42)
    refuse_unknown(GROUPS, chosen.only)
    found = []
    for name, _, check in checked(GROUPS, chosen.only, chosen.seed):
        found.append(check)
        print(line(mark(check), name, check))
    print(totals(found))
