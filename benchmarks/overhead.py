"""Step time under the harness, in turns with a twin, against the same loop with no harness."""

import math
import statistics
import subprocess
import tempfile

from common import HERE, command, options, ratio

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.shapes.steps.metrics import steady_step_s
from evenbench.util.progress import Progress


class AloneAfterEachRound(Progress):
    """So that both figures meet the same drift of the machine."""

    def __init__(self, shell_line):
        self.shell_line, self.times = shell_line, []

    def line(self, text):
        if ": after " in text:
            printed = subprocess.check_output(f"PYTHONPATH={HERE.parent / 'src'} {self.shell_line}", shell=True)
            self.times.append(float(printed))


def measure(loop, python, rounds):
    line = command("programs/self_timed.py", loop, python=python)
    if loop == "numpy":
        line = command("programs/matmul_loop.py", 300, 10)
    alone = AloneAfterEachRound(line)
    with tempfile.TemporaryDirectory() as folder:
        run = evenbench.run(commands=[line, line], out=folder, rounds=rounds, progress=alone)
        rules = run.analysis.rankings[0].rules
    rounds = ([steady_step_s(trial.loop) for trial in twins.values()] for twins in rules.rounds)
    harness = list(map(statistics.geometric_mean, rounds))
    how = rules.index.mode + (f", as {reason}" if (reason := rules.index.last_timing.mode_reason) else "")
    step_ms = 1000 * math.fsum(harness) / len(harness)
    print(f"{loop}: {ratio(harness, alone.times[-len(harness) :])} at {step_ms:.2f} ms, {len(harness)} rounds, {how}")


if __name__ == "__main__":
    chosen = options(__doc__, rounds=16, loops=["numpy", "compute", "loader"])
    torch = prepare_environment(Contender(name="torch", use="torch", device="cpu"), None, Progress())
    for name in chosen.loops:
        measure(name, torch.python, chosen.rounds)
