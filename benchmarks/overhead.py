"""Step time under the harness, in turns with a twin, against the same loop with no harness between their turns."""

import signal
import statistics
import subprocess
import tempfile

from common import HERE, command, options, ratio

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.shapes.steps.step_times import steady_step_s
from evenbench.util.progress import Progress

LOOPS = {"numpy": ["programs/matmul_asked.py"]} | {
    name: ["programs/mlp_loop.py", name] for name in ("compute", "loader")
}
STRETCH_STEPS = 30


class AloneBetweenTurns(Progress):
    """Runs a fresh process in each round, in stretches between the turns, so that both meet the same drift."""

    def __init__(self, shell_line):
        self.shell_line, self.process, self.rounds = f"PYTHONPATH={HERE.parent / 'src'} exec {shell_line}", None, []

    def status(self, text):
        if ", turn " not in text:
            return
        turn = int(text.split()[-1])
        if turn == 1:
            self.end()
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            self.process = subprocess.Popen(self.shell_line, shell=True, **pipes)
            self.rounds.append([])
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write(f"{STRETCH_STEPS}\n")
        self.rounds[-1].append(float(self.process.stdout.readline()))
        self.process.send_signal(signal.SIGSTOP)  # Its idle threads would spin on into the next turn.

    def end(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.communicate()


def measure(loop, python, rounds):
    line = command(*LOOPS[loop], python=python)
    alone = AloneBetweenTurns(line)
    with tempfile.TemporaryDirectory() as folder:
        # The loop alone can't leave out its disturbed stretches.
        run = evenbench.run(commands=[line, line], out=folder, rounds=rounds, turns="all", progress=alone)
        rules = run.analysis.rankings[0].rules
    alone.end()
    in_turns = [twins.values() for twins in rules.rounds if all(trial.mode == "turns" for trial in twins.values())]
    harness = [statistics.geometric_mean(steady_step_s(trial.loop) for trial in twins) for twins in in_turns]
    without = list(map(statistics.fmean, alone.rounds))
    print(f"{loop}: {ratio(harness, without)} at {1000 * statistics.fmean(harness):.2f} ms, {len(harness)} rounds")


if __name__ == "__main__":
    chosen = options(__doc__, rounds=30, loops=list(LOOPS))
    torch = prepare_environment(Contender(name="torch", use="torch", device="cpu"), None, Progress())
    for name in chosen.loops:
        measure(name, torch.python, chosen.rounds)
