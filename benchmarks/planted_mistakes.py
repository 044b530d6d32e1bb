"""Plants one change at a time in a PyTorch script, and shows what the same-work check says of it."""

from common import command, options, run

#: Each change with the cause that should be named, or None for another way to do the same work.
AGAINST_JAX = {
    "summed loss": "summed-loss",
    "doubled rate": "learning-rate",
    "clipped gradient": "learning-rate",
    "doubled bias rate": "tensor-learning-rate",
    "no weight decay": "weight-decay",
    "doubled weight decay": "weight-decay",
    "plain momentum": "nesterov",
    "gradients not zeroed": "momentum",
    "decaying rate": "momentum",
    "frozen layer": "frozen",
    "no bias": "missing",
    "no optimiser step": "no-update",
    "half batch": "batch-size",
    "half the steps": "steps",
    "softmax twice": "gradient",
    "label smoothing": "gradient",
    "dropout on": "randomness",
    "tanh": "gradient",
    "Adam for SGD": "optimiser",
} | dict.fromkeys(["nothing", "fused", "foreach", "float64", "bfloat16", "micro-batches", "written-out loss"])
WITH_ADAM_AND_BATCH_NORM = {"other epsilon": "adam-epsilon", "other beta": "momentum", "AdamW": "weight-decay"}
WITH_ADAM_AND_BATCH_NORM |= dict.fromkeys(["fused", "float64", "written-out loss"])


def outcomes(adam, seed=42):
    """Return, for each change, the expected cause and the check."""
    cases = WITH_ADAM_AND_BATCH_NORM if adam else AGAINST_JAX

    def changed(change):
        line = command("programs/planted.py", python="python")
        return {"name": change, "use": "torch", "command": line, "params": {"change": change, "adam": adam}}

    workload = {"name": "mnist-mlp", "steps": 8} | ({"lr": 1e-3} if adam else {})
    contenders = [changed("baseline") if adam else "jax", *map(changed, cases)]
    study = {"workloads": [workload], "contenders": contenders, "seed": seed, "device": "cpu"}
    rows = run(study, rounds=0).results
    return {row["contender"]: (cases[row["contender"]], row["check"]) for row in rows[1:]}


def is_right(expected, check):
    return (check["status"], check["cause"]) == ("different" if expected else "same", expected)


if __name__ == "__main__":
    chosen = options(__doc__, seed=42)
    for with_adam in (False, True):
        for name, (cause, found) in outcomes(with_adam, chosen.seed).items():
            mark = "right" if is_right(cause, found) else "WRONG"
            print(f"{mark}  {name:22} {found['status']:10} {found['error'] or 0:.1e}  {found['hint'] or ''}")
