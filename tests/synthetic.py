"""Writes runs with made-up figures of the real shape and size, for what needs no real trials."""

import json
from pathlib import Path

import numpy as np

from evenbench.pipeline.local_run import manifest_for
from evenbench.store.run_folder import RunFolder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for


def write_run(
    path, step_times, rounds=5, noise=0.005, seed=0, accuracy=0.95, peak=5e8, probe_s=0.005, data="abc", **study
):
    """Write a finished run. `step_times` is by contender, and `accuracy` and `peak` may be too."""
    contenders = [{"name": name, "use": "jax"} for name in step_times]
    study = {"workloads": [{"name": "mnist-mlp", "target": 0.9}], "contenders": contenders, "rounds": rounds} | study
    run = RunFolder.create(manifest_for(make_plan(document_for(Request(study)))), Path(path))
    (run.path / "trials").mkdir()
    random = np.random.default_rng(seed)
    for comparison in run.manifest.plan.comparisons:
        run.pin("data", comparison.id, None, {"sha256": {name: {"x_train": data} for name in step_times}})
        for index, (name, step_s) in enumerate(step_times.items()):
            figures = [figure[name] if isinstance(figure, dict) else figure for figure in (accuracy, peak)]
            times = step_s * np.exp(random.normal(0, noise, rounds))
            trials = [_full(step_s, *figures), *(_timing(round_step_s, random) for round_step_s in times)]
            for number, trial in enumerate(trials):
                trial |= {"id": f"{comparison.id}.{index}.{number}", "comparison": comparison.id, "contender": name}
                trial |= {"round": max(0, number - 1), "seed": 0, "started": run.manifest.created, "probe_s": probe_s}
                (run.path / "trials" / f"{trial['id']}.json").write_text(json.dumps(trial))
    (run.path / "results.json").write_text("{}")
    return path


def _legs(step_times, steps):
    return [
        {"steps": steps, "seconds": steps * step_s, "end_step": steps * (n + 1)} for n, step_s in enumerate(step_times)
    ]


def _loop(step_s):
    return {"startup_s": 2.0, "has_weights": True, "batch_size": 100, "warm_up": _legs([step_s + 0.5, step_s], 1)}


def _timing(step_s, random):
    turns = _legs(step_s * (1 + 0.05 * random.permutation([-1, 1] * 5)), 20)
    loop = _loop(step_s) | {"stretches": _legs([step_s], 60), "turns": turns}
    return {"kind": "timing", "mode": "turns", "spent_s": 4.0, "loop": loop}


def _full(step_s, accuracy, peak):
    loop = _loop(step_s) | {"steps": 3000, "stretches": _legs([step_s] * 30, 100)}
    grades = [{"step": 100 * n, "train_s": 100 * n * step_s, "quality": accuracy * (1 - 0.5**n)} for n in range(1, 31)]
    usage = {"peak_memory_bytes": int(peak), "memory_timeline": [[n / 10, int(peak * n / 150)] for n in range(150)]}
    return {"kind": "full", "wall_s": 3 + 3000 * step_s, "spent_s": 9.0, "loop": loop, "grades": grades, "usage": usage}
