"""Twelve slowdowns, each an edit to a plain PyTorch or JAX script, put through `diff` beside a noisy neighbour."""

import tempfile
import time
from contextlib import chdir
from pathlib import Path

from common import HERE, noisy_neighbour, options
from diffs import commit, git

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.records.causes import Why
from evenbench.records.plan import Contender
from evenbench.report.why import sentence
from evenbench.util.progress import Progress

#: The framework, the phase that must come first, an event that must be named, and the edit.
SLOWDOWNS = {
    "waiting for a disk": (
        "torch",
        "data",
        None,
        "    return features[rows]",
        "    time.sleep(0.0008)\n    return features[rows]",
    ),
    "rows one by one": (
        "torch",
        "data",
        None,
        "features[rows],",
        "torch.stack([features[row].clone() for row in rows]),",
    ),
    "a copy of the data": ("torch", "data", "copies", "features[rows],", "features.clone()[rows],"),
    "a layer run twice": (
        "torch",
        "forward",
        None,
        "        hidden = self.first(x)",
        "        self.first(x)\n        hidden = self.first(x)",
    ),
    "a loss per sample": (
        *("torch", "forward", None, "    loss = F.cross_entropy(outputs, y)"),
        "    each = [F.cross_entropy(row, label).item() for row, label in zip(outputs, y)]\n"
        "    loss = F.cross_entropy(outputs, y)",
    ),
    "activation checkpointing": (
        "torch",
        "backward",
        None,
        "outputs = model(x)",
        "outputs = checkpoint(model, x, use_reentrant=False)",
    ),
    "a hook on a gradient": (
        *("torch", "backward", None, "for step in"),
        "model.first.weight.register_hook(lambda gradient: (gradient @ gradient.T, None)[1])\nfor step in",
    ),
    "an unfused optimiser": ("torch", "optimizer", None, "fused=True", "fused=False"),
    "clipping that never bites": (
        *("torch", "optimizer", None, "    optimizer.step()"),
        "    for _ in range(3):\n        nn.utils.clip_grad_norm_(model.parameters(), 1e9)\n    optimizer.step()",
    ),
    "validation at every step": ("torch", "evaluation", None, "step % 100 == 99", "True"),
    "a snapshot at every step": (
        *("torch", "other", None, "    if step % 100"),
        "    torch.save(model.state_dict(), io.BytesIO())\n    if step % 100",
    ),
    "a new jit in the loop": (
        *("jax", "other", "recompiles", "    if step % 100 == 99:"),
        "    if step % 10 == 0:\n        jax.jit(lambda value: 2 * value)(loss)\n    if step % 100 == 99:",
    ),
}


def cause_is_first(name, python):
    framework, phase, event, old, new = SLOWDOWNS[name]
    script = (HERE / f"programs/plain_{framework}.py").read_text()
    assert script.count(old) == 1
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        git("init", "-q", "-b", "main")
        commit({"train.py": script})
        Path("train.py").write_text(script.replace(old, new))
        started = time.monotonic()
        run = evenbench.diff("main", command="python train.py", python=python, settings=["threads=1"], budget="2m")
    found = run.results[1]["why"]
    why = Why.model_validate(found) if found else None
    is_right = bool(why and why.phases[0].name == phase and (not event or why.events[0].name == event))
    told = sentence("head", why) if why else run.diff.gates[0]
    change = f"{run.diff.gates[0].change or 0:+.0%}, exit {run.exit_status}, {time.monotonic() - started:.0f} s"
    print(f"{'right' if is_right else 'WRONG'}: {name} ({change}). {told}")
    return is_right


if __name__ == "__main__":
    chosen = options(__doc__, slowdowns=list(SLOWDOWNS))
    contenders = {name: Contender(name=name, use=name, device="cpu") for name in ("torch", "jax")}
    pythons = {name: prepare_environment(each, None, Progress()).python for name, each in contenders.items()}
    with noisy_neighbour():
        right = [cause_is_first(name, pythons[SLOWDOWNS[name][0]]) for name in chosen.slowdowns]
    print(f"the cause is named first in {sum(right)} of {len(right)}")
