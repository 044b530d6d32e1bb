"""Each foundation runner against its libraries' documented usage as a script, at the tiny size, in turns."""

import math
import statistics
import tempfile
from pathlib import Path

from common import options, ratio
from foundation_mistakes import MISTAKES
from runners import make_context, one_round, rounds_for

TURN_S = 0.1
SCRIPTS = {"torch": ("models_in_torch.py", ["eager"]), "torch-compile": ("models_in_torch.py", ["compile"])}
SCRIPTS |= dict.fromkeys(("keras-jax", "keras-tensorflow", "keras-torch", "keras2"), ("models_in_keras.py", ["plain"]))


if __name__ == "__main__":
    chosen = options(__doc__, seconds=60, turns=12, runners=list(SCRIPTS), workloads=list(MISTAKES))
    for runner in chosen.runners:
        for workload in chosen.workloads:
            with tempfile.TemporaryDirectory() as folder:
                context = make_context(workload, runner, *SCRIPTS[runner], Path(folder))
                pair = context.comparison.contenders
                if pair[0].skip:
                    continue
                first = one_round(context, pair, 4, {one.name: (3, 3) for one in pair})
                count = math.ceil(TURN_S / min(first.values(), default=TURN_S))
                steps = {one.name: (math.ceil(count / 5), count) for one in pair}
                rounds = rounds_for(chosen.seconds, context, pair, chosen.turns, steps)
            own, script = ([times[one.name] for times in rounds] for one in pair)
            print(f"{runner} {workload}: {ratio(own, script)}, {1000 * statistics.fmean(own):.1f} ms, n={len(rounds)}")
