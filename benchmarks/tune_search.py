"""How good is what `tune` recommends, and does the gain that it states hold?

`search` tunes one model with no exports cached, and then runs every variant, again with none. `gains` tunes several
models briefly, and times each winner against its baseline in a run of its own.
"""

import itertools
import tempfile
import time
from pathlib import Path

from common import options, run

import evenbench
from evenbench.cli.cached import remove_entries
from evenbench.models import EXPORTS
from evenbench.system import machine
from evenbench.util import cache

SMALL = ["timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
CORES = len(machine.usable_cores())
PRECISIONS = ["fp32", *(name for name in ("bf16", "fp16") if name in machine.cpu_precisions())]
KNOBS = {
    "torch": {"layout": ["usual", "channels_last"]},
    "torch-compile": {"layout": ["usual", "channels_last"], "autotune": [False, True]},
    "aot-inductor": {"layout": ["usual", "channels_last"], "autotune": [False, True]},
    "onnxruntime": {},
    "openvino": {},
}


def forget_exports(model):
    if any(entry.name.startswith(Path(model).name) for entry in cache.entries(EXPORTS)):
        remove_entries([EXPORTS], [Path(model).name], everything=False)


def tuned(model, **flags):
    """Return the tune's conclusion, and its baseline and its winner as contenders of a study."""
    with tempfile.TemporaryDirectory() as folder:
        found = evenbench.tune(model, out=folder, **flags)
    tried = {each.name: each for each in found.manifest.plan.contenders}
    pair = [tried[found.tuning.baseline], tried[found.recommended]]
    fields = {"name", "use", "threads", "precision"}
    return found.tuning, [
        each.model_dump(include=fields) | {"params": {key: each.params[key] for key in KNOBS[each.use]}}
        for each in pair
    ]


def study_of(model, contenders, **keys):
    return {"workloads": [{"name": "infer", "model": model}], "contenders": contenders, **keys}


def infer(model, contenders, **keys):
    return run(study_of(model, contenders, **keys)).results


def every_variant():
    """All that may be recommended on made-up inputs, and so no int8."""
    for use, knobs in KNOBS.items():
        precisions = [name for name in chosen.precisions if name == "fp32" or use != "onnxruntime"]
        for precision, threads, *values in itertools.product(precisions, {CORES, 1}, *knobs.values()):
            params = dict(zip(knobs, values, strict=True))
            keys = {"use": use, "precision": precision, "threads": threads, "params": params}
            yield {"name": f"{use} {precision} {threads} {params}", **keys}


def search(model):
    forget_exports(model)
    started = time.monotonic()
    tuning, (_, winner) = tuned(model)
    tune_s = time.monotonic() - started
    print(f"tune: {tuning.recommended} in {tune_s:.0f} s, of {len(tuning.tried)} tried; {tuning.gain}")
    forget_exports(model)
    started = time.monotonic()
    variants = list(every_variant())
    ran = run(study_of(model, variants, rounds=3, budget=chosen.exhaustive))
    # The calls for each p99 are no part of a search.
    tails_s = sum(trial.spent_s for row in ran.analysis.rows for trial in row.trials if trial.kind == "tail")
    exhaustive_s = time.monotonic() - started - tails_s
    rows = [row for row in ran.results if row["check"]["status"] == "same"]
    rows.sort(key=lambda row: row["metrics"]["step_s"]["value"])
    for row in rows:
        print(f"  {row['contender']}: {1000 * row['metrics']['step_s']['value']:.1f} ms, {row['rounds']} rounds")
    best = next(each for each in variants if each["name"] == rows[0]["contender"])
    print(f"all {len(variants)} variants: {exhaustive_s:.0f} s, so the tune took {tune_s / exhaustive_s:.2f} of that")
    print("the winner's time ÷ the best's:", infer(model, [winner, best], rounds=8, budget="60s")[1]["speedup"])


def gains(models):
    held = []
    for model in itertools.islice(itertools.cycle(models), chosen.tunes):
        tuning, pair = tuned(model, budget=chosen.budget, contenders=["onnxruntime", "openvino"])
        if tuning.outcome != "faster":
            print(f"{model}: {tuning.outcome}, {tuning.gain}")
            continue
        again = infer(model, pair, rounds=3, budget=chosen.again)[1]["speedup"]
        gain = tuning.gain
        held.append(bool(again) and gain.low <= again["value"] <= gain.high)
        print(f"{model}: {tuning.recommended} {gain.value:.2f} ({gain.low:.2f}–{gain.high:.2f}); again {again}")
    print(f"The gain measured again lay in the stated interval {sum(held)} times of {len(held)}")


if __name__ == "__main__":
    chosen = options(
        __doc__,
        parts=["search", "gains"],
        models=SMALL,
        precisions=PRECISIONS,
        tunes=10,
        budget="70s",
        again="30s",
        exhaustive="30m",
    )
    if "search" in chosen.parts:
        search(chosen.models[0])
    if "gains" in chosen.parts:
        gains(chosen.models)
