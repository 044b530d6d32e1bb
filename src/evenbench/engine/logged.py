"""The trial of a command that is measured by its log. Every node's output is kept whole."""

from __future__ import annotations

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.logparse.consoles import last_step
from evenbench.records.plan import Contender
from evenbench.util.files import read_tail
from evenbench.workloads import LoggedWorkload, workloads


def run_logged(arena: ComparisonContext, contender: Contender, number: int) -> None:
    workload = workloads()[arena.comparison.use or ""]
    assert isinstance(workload, LoggedWorkload)
    if arena.ledger.has(contender, "full", number):
        return
    trial = arena.new_trial(contender, "full", number, arena.plan.seed + number)
    title = f"{arena.comparison.title}: round {number + 1}, {contender.name}"
    with arena.recording([trial]), noting_failure(trial):
        with arena.launch(contender, trial, given={"trial": trial.id}) as contestant:

            def show() -> None:
                step = last_step(read_tail(contestant.log, 2**18).encode()) if contestant.log.exists() else None
                step = contestant.logged_step = contestant.logged_step if step is None else step
                arena.progress.status(f"{title}, {'running' if step is None else f'step {step:,}'}")

            contestant.run_to_end(contender.device, show)
        workload.read(sorted(arena.node_log(trial, 0).parent.iterdir()), contender.params, trial)
