"""Each foundation runner against its libraries' documented usage as a script, at the tiny size, in turns."""

import math
import random
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from common import options, ratio
from foundation_mistakes import MISTAKES
from runners import make_context

from evenbench.shapes.steps.metrics import mean_step_s

TURN_S = 0.15
SCRIPTS = {"torch": ("models_in_torch.py", ["eager"]), "torch-compile": ("models_in_torch.py", ["compile"])}
SCRIPTS |= dict.fromkeys(("keras-jax", "keras-tensorflow", "keras-torch", "keras2"), ("models_in_keras.py", ["plain"]))


def step_times(context, turns):
    """Return the runner's and the script's, turn by turn."""
    with ExitStack() as stack:
        pair = [context.launch(one, context.new_trial(one, "timing", 0, 0)) for one in context.comparison.contenders]
        times = {stack.enter_context(one): [] for one in pair}
        for trial in times:
            trial.await_loop("cpu")
            steps = math.ceil(TURN_S / mean_step_s([trial.run(3, skip=3)]))
            trial.tree.stop()
        for _ in range(turns):
            for trial in random.sample(list(times), 2):
                trial.tree.resume()
                times[trial].append(mean_step_s([trial.run(steps, skip=1)]))
                trial.tree.stop()
    return times.values()


if __name__ == "__main__":
    chosen = options(__doc__, turns=20, runners=list(SCRIPTS), workloads=list(MISTAKES))
    for runner in chosen.runners:
        for workload in chosen.workloads:
            with tempfile.TemporaryDirectory() as folder:
                context = make_context(workload, runner, *SCRIPTS[runner], Path(folder))
                if not context.comparison.contenders[0].skip:
                    own, script = step_times(context, chosen.turns)
                    print(f"{runner} {workload}: {ratio(own, script)}, {1000 * statistics.fmean(own):.1f} ms")
