"""The trial of a command that is measured by its log."""

from __future__ import annotations

from evenbench.analysis.rules import RulesFor
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.running_trial import RunningTrial
from evenbench.logparse.consoles import last_step
from evenbench.records.plan import Contender
from evenbench.shapes.rounds import Rounds
from evenbench.util.files import read_tail
from evenbench.workloads import LoggedWorkload, workload_of_kind

#: Of a running job's log, in which its latest step is sought.
TAIL_BYTES = 2**18


class LogRounds(Rounds):
    def __init__(self, context: ComparisonContext, rules_for: RulesFor) -> None:
        super().__init__(context, rules_for)
        context.keeps_whole_logs = True

    def run_contender(self, contender: Contender, number: int) -> None:
        context = self.context
        if context.index.has(contender, "full", number):
            return
        workload = workload_of_kind(self.comparison, LoggedWorkload)
        trial = context.new_trial(contender, "full", number, self.plan.seed + number)
        title = self.title_of(contender, number)
        with context.recording([trial]), noting_failure(trial):
            with context.launch(contender, trial, given={"trial": trial.id}) as running:
                running.run_to_end(contender.device, lambda: self._follow(running, title))
            workload.read(sorted(context.node_log(trial, 0).parent.iterdir()), contender.params, trial)

    def _follow(self, running: RunningTrial, title: str) -> None:
        """Show the latest step in its log, which also keeps it from timing out."""
        step = last_step(read_tail(running.log, TAIL_BYTES).encode()) if running.log.exists() else None
        if step is not None:
            running.logged_step = step
        state = "running" if running.logged_step is None else f"step {running.logged_step:,}"
        self.context.progress.status(f"{title}, {state}")
