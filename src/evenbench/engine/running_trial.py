"""One running trial, which the harness drives leg by leg."""

from __future__ import annotations

import math
import socket
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from evenbench.engine.background import CommandEnding
from evenbench.engine.channel import Channel, Message
from evenbench.engine.disturbance import CoreReading, CoreUse
from evenbench.engine.failures import AttachError, TrialError, check_for_flood, exit_error
from evenbench.engine.multinode.coordinator import RemoteProcesses
from evenbench.engine.sampler import Sampler
from evenbench.projects.own_code import OwnCode
from evenbench.records.timelines import Mark
from evenbench.records.trials import Leg, Loop, Pace, Trial
from evenbench.system.machine import is_this_machine
from evenbench.system.process.descriptors import ready
from evenbench.system.process.tree import Exit, ProcessTree
from evenbench.util.units import format_seconds

TICK_S = 0.1
#: During a leg. Each time the harness wakes, it takes a core from one of the contender's threads.
LEG_TICK_S = 1.0
TO_THE_END = 2**62
MAX_FIGURES = 200
MAX_MARKS = 5_000_000
DEFAULT_TIMEOUT_S = 600.0
#: The share of a core above which a job counts as busy.
BUSY = 0.01
STATUS_S = 1.0
#: How much later than one rank the others may leave their loops, at least.
LAGGING_S = 15.0


class RunningTrial:
    """Drive a launched contender, and fill in `trial` on the way. Every method raises TrialError when it fails."""

    def __init__(
        self,
        trial: Trial,
        tree: ProcessTree,
        channel: Channel,
        log: Path,
        sampler: Sampler | None,
        timeout_s: float | None,
        other_nodes: RemoteProcesses | None,
    ) -> None:
        self.trial = trial
        self.tree = tree
        self.log = log
        self.cores: list[int] = list(trial.facts.get("cores", ()))
        self.channel = channel
        self._ending = CommandEnding(tree, log)
        self._device: str | None = None
        self._sampler = sampler
        self._timeout_s = timeout_s
        self._other_nodes = other_nodes
        #: Set while a whole job runs, and called every second.
        self._on_wait: Callable[[], None] | None = None
        self._cpu_s = 0.0
        self._answers: dict[int, Message] = {}
        #: True once the script has no more steps.
        self.ended = False
        self.marks: list[Mark] = []
        #: The last step in its output, where that is read.
        self.logged_step: int | None = None
        #: The ranks that were let go on to their exit while others still worked.
        self.gone: set[int] = set()
        self._paused_at = 0.0
        self._paused_s = 0.0
        self._hosts: dict[int, str] = {}
        self._told_paces: dict[int, Pace] = {}
        self.own_code: OwnCode | None = None
        #: Of the process that runs its loop's first rank.
        self.pid: int | None = None
        #: What it had of the cores in its last leg or slice.
        self.core_use: CoreUse | None = None
        self._leg: tuple[int, float, CoreReading] | None = None
        #: When it was stopped between slices, and when it went on.
        self._stops: list[tuple[float, float]] = []
        self._stopped_at: float | None = None

    def for_trial(self, trial: Trial) -> RunningTrial:
        """Return the driver of another trial in the same process tree."""
        return RunningTrial(trial, self.tree, self.channel, self.log, None, self._timeout_s, None)

    @property
    def loop(self) -> Loop:
        assert self.trial.loop is not None
        return self.trial.loop

    def await_loop(self, device: str | None) -> bool:
        """Wait for the first step. Return False for a job without steps, which has then run to its end."""
        self._device = device
        if not self._await_answers(None, "before its first step"):
            self._note_exit()
            return False
        first = self._answers[min(self._answers)]
        pids = {process.pid for process in self.tree.processes()}
        self.trial.facts = first.facts | self.trial.facts
        self.trial.loop = Loop(
            ranks=first.ranks,
            is_attached=first.attached,
            has_weights=first.weights,
            has_sync=first.sync,
            has_predict=first.predict,
            total_steps=first.total,
            in_tree=all(answer.pid is None or answer.pid in pids for answer in self._answers.values()),
            startup_s=self._paused_at - self.tree.started,
        )
        self.pid = first.pid
        self._hosts = {rank: answer.host for rank, answer in self._answers.items()}
        self._check_device()
        return True

    def run_to_end(self, device: str | None, on_wait: Callable[[], None]) -> None:
        self._on_wait = on_wait
        self._device = device
        self._await_exit("before its end")

    def attend(self, seconds: float) -> None:
        """Watch a server for a while. It must not end."""
        deadline = time.monotonic() + seconds
        while True:
            ending = self._poll(may_idle=True)
            self._take(self.channel.receive())
            check_for_flood(self.log)
            if ending:
                raise exit_error(ending.status or 0, self.log)
            if self._sampler and time.monotonic() >= self._sampler.next_sample:
                self._sampler.sample()
                # It shares the cores with us, and a server's memory changes slowly.
                self._sampler.next_sample = max(self._sampler.next_sample, time.monotonic() + TICK_S)
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                return
            self._sleep(min(TICK_S, left_s))

    def energy_j(self) -> float | None:
        """Return the energy so far. None on several nodes, since the others tell theirs only at the end."""
        return self._sampler.usage().energy_j if self._sampler and not self._other_nodes else None

    def run(self, steps: int, skip: int = 0, sums_every: int = 1) -> Leg | None:
        """Run `skip` untimed steps and time the next ones. Return None if the script ends before any."""
        self.start_leg(steps, skip, sums_every)
        return self.finish_leg()

    def start_leg(self, steps: int, skip: int = 0, sums_every: int = 1) -> None:
        if not self.ended:
            passes = self.loop.passes_per_step
            reading = CoreReading(self.tree, self.cores)
            self._leg = (skip, self._release(steps=steps * passes, skip=skip * passes, sums_every=sums_every), reading)

    def finish_leg(self) -> Leg | None:
        if not self._leg:
            return None
        (skip, started, reading), self._leg = self._leg, None
        passes = self.loop.passes_per_step
        self._await_all(f"after step {self.loop.steps}", LEG_TICK_S)
        self.core_use = reading.use_since()
        answers = list(self._answers.values())
        self.ended = any(answer.event == "end" for answer in answers)
        slowest = max(answers, key=lambda answer: answer.seconds)
        if slowest.seconds > 1.01 * (self._paused_at - started) + 0.001:
            raise TrialError("broke the trial protocol: it timed a leg as longer than the harness waited")
        self.loop.steps = slowest.step // passes
        self.loop.breaks = slowest.breaks
        has_ranks = len(answers) > 1 and all(answer.steps for answer in answers)
        if has_ranks and self.trial.kind == "timing" and not self._told_paces:
            self._note_paces(answers)
        timed = slowest.steps // passes
        if not timed:
            return None
        leg = Leg(steps=timed, seconds=slowest.seconds, end_step=self.loop.steps, lost_s=self.core_use.lost_s)
        leg.busy_cores = round(self.core_use.wanted_cores, 3)
        leg.call_s = [round(seconds, 9) for seconds in slowest.call_s]
        if slowest.skipped_s:
            leg.skipped, leg.skipped_s = skip, slowest.skipped_s
        return leg

    def hold(self) -> None:
        """Stop a whole job until its next slice. Its wall time leaves that out."""
        self._stopped_at = time.monotonic()
        self.tree.stop()

    def run_slice(self, seconds: float, device: str | None) -> bool:
        """Let a whole job that is held run for so long. Return True once it has ended."""
        assert self._stopped_at is not None
        self._device = device
        reading = CoreReading(self.tree, self.cores)
        resumed = time.monotonic()
        self._stops.append((self._stopped_at, resumed))
        self.tree.resume()
        deadline = resumed + seconds
        while not self._poll() and time.monotonic() < deadline:
            self._take(self.channel.receive())
            self._let_go(list(self._answers))
            check_for_flood(self.log)
            if self._sampler and time.monotonic() >= self._sampler.next_sample:
                self._sampler.sample()
            self._sleep(min(deadline, self._sampler.next_sample if self._sampler else deadline) - time.monotonic())
        if self._poll():
            self._await_exit("before its end")
            return True
        self.hold()
        self.core_use = reading.use_since()
        return False

    def ask_all(self, what: str, **fields: object) -> list[Message]:
        """Send the paused script one of the protocol's requests, and return each rank's answer."""
        with self._sampler.leaving_out() if self._sampler else nullcontext():
            paused_at = self._paused_at
            self._tell(
                do=what, **{key: str(value) if isinstance(value, Path) else value for key, value in fields.items()}
            )
            self._await_all(f"while giving its {what}")
            self._paused_at = paused_at
        return [answer for _, answer in sorted(self._answers.items())]

    def ask(self, what: str, **fields: object) -> Message:
        """Return the answer of a rank that has something to complain of, or else of the first."""
        answers = self.ask_all(what, **fields)
        return next((answer for answer in answers if answer.error or answer.not_finite), answers[0])

    def fetch(self, what: str, path: Path) -> Message:
        answer = self.ask(what, path=path)
        if answer.error and self.loop.is_attached:
            raise AttachError(f"has weights that could not be read ({answer.error[:300]})")
        if answer.error:
            raise TrialError(f"failed in its `{what}` function: {answer.error[:300]}")
        return answer

    def check_finite(self) -> None:
        if not self.loop.has_weights:
            return
        if names := self.ask("inspect").not_finite:
            raise TrialError(
                f"has NaN or infinity in {names[0]} after step {self.loop.steps}: training diverged. "
                "Try a lower learning rate"
            )

    def conclude(self) -> None:
        """Check the weights, and let a script whose loop has ended exit, since an exception ends a loop too."""
        self.check_finite()
        if not self.ended:
            return
        self._release(steps=TO_THE_END)
        self._await_exit("after its last step")

    def _await_exit(self, when: str) -> None:
        # A loop may still pause: that of a rank with more steps than the others, or one inside a whole job.
        while self._await_answers(1, when):
            self._let_go(list(self._answers))
        self._note_exit()

    def _let_go(self, ranks: list[int]) -> None:
        for rank in ranks:
            self.channel.send(rank, do="run", steps=TO_THE_END)
            if self._answers.pop(rank).event == "end":
                self.gone.add(rank)

    def _check_device(self) -> None:
        device = self._device
        used = self.trial.facts.get("device", device)
        if device and used != device:
            raise TrialError(f"fell back to {used}, though {device} was asked for. Check its driver and build")

    def _may_go_on(self) -> bool:
        """True if a whole job, which shows no steps, is still using the processor and the user set no limit."""
        before = self._cpu_s
        self._cpu_s = self.tree.cpu_seconds()
        return bool(self._on_wait) and not self._timeout_s and abs(self._cpu_s - before) > BUSY * DEFAULT_TIMEOUT_S

    def _release(self, **leg: Any) -> float:
        now = time.monotonic()
        self._paused_s += now - self._paused_at
        self._tell(do="run", **leg)
        return now

    def _tell(self, **request: Any) -> None:
        self._answers = {}
        for rank in self.channel.ranks.keys() - self.gone:
            self.channel.send(rank, **request)

    def _await_all(self, when: str, tick_s: float = TICK_S) -> None:
        if not self._await_answers(self.loop.ranks, when, tick_s):
            raise TrialError(f"exited {when} without ending its loop. Call `trial.finish()` before os._exit")

    def _await_answers(self, count: int | None, when: str, tick_s: float = TICK_S) -> bool:
        """Wait for `count` ranks, or as many as the first says there are. False means a clean exit instead."""
        timeout_s = self._timeout_s or DEFAULT_TIMEOUT_S
        progress = len(self.marks), self.logged_step
        began = time.monotonic()
        deadline = began + timeout_s
        next_status = 0.0
        let_go_at = math.inf
        while True:
            ending = self._poll(may_idle=self.trial.loop is not None and not self.ended)
            # Read after the poll, so that whatever it sent before it exited is in.
            self._take(self.channel.receive())
            now = time.monotonic()
            check_for_flood(self.log)
            if ending and ending.status != 0:
                raise exit_error(ending.status or 0, self.log)
            awaited = count or next((answer.ranks for answer in self._answers.values()), 0)
            if self._answers and len(self._answers) >= awaited - len(self.gone):
                self._paused_at = now
                return True
            if ending:
                return False
            if left := [rank for rank, answer in self._answers.items() if self._has_left_its_loop(answer)]:
                let_go_at = min(let_go_at, now + LAGGING_S + 3 * (now - began))
                if now > let_go_at:
                    self._let_go(left)
            if self._on_wait and now > next_status:
                self._on_wait()
                next_status = now + STATUS_S
            latest = len(self.marks), self.logged_step
            if latest != progress:
                progress = latest
                deadline = now + timeout_s
            if now > deadline and self._may_go_on():
                deadline = now + timeout_s
            elif now > deadline:
                where = f" {when}" if self.channel.ranks else ""
                if self._ending.awaited:
                    where += f" with {self._ending.awaited} left in the background"
                limit = format_seconds(timeout_s)
                raise TrialError(f"timed out: it hung{where} for {limit}. If it only needs longer, raise --timeout")
            if self._sampler and now >= self._sampler.next_sample:
                self._sampler.sample()
            self._sleep(min(TICK_S, self._sampler.next_sample - time.monotonic()) if self._sampler else tick_s)

    def _has_left_its_loop(self, answer: Message) -> bool:
        """True if a rank's loop has ended, as it does on an exception.

        The other ranks then wait for it for ever, unless it is let go on and fail.
        """
        return answer.event == "end" or (self.trial.loop is not None and answer.breaks > self.loop.breaks)

    def _poll(self, may_idle: bool = False) -> Exit | None:
        """Return its exit. A command on several nodes has ended when it has on all, or has failed on one."""
        ending = self._ending.poll(may_idle)
        if self._other_nodes and not (ending and ending.status):
            self._other_nodes.check()
            return None if self._other_nodes.running else ending
        return ending

    def _sleep(self, seconds: float) -> None:
        """Sleep until it exits or speaks, on any node, and for this long at most."""
        watched: list[ProcessTree | socket.socket] = list(self.channel.sockets)
        if not self.tree.exit:
            watched.append(self.tree)
        if self._other_nodes:
            watched += self._other_nodes.running.values()
        ready(watched, max(0.0, seconds))

    def _take(self, messages: list[Message]) -> None:
        for message in messages:
            if message.event == "mark":
                self._note_mark(message)
            elif message.event == "pace":
                self._note_told_pace(message)
            elif message.event in ("report", "describe"):
                self._note_report(message)
            else:
                self._answers[message.rank] = message

    def _note_report(self, message: Message) -> None:
        if message.imports and self.own_code:
            self.own_code.note(message.imports)
        for name, value in message.figures.items():
            if value is None:
                raise TrialError(f"reported NaN or infinity as its {name}: training diverged")
            if message.rank == 0 or name not in self.trial.reported:
                self.trial.reported[name] = value
        self.trial.better |= message.better
        notes = message.facts.pop("notes", None)
        if isinstance(notes, list):
            self.trial.notes = list(dict.fromkeys([*self.trial.notes, *map(str, notes)]))[:MAX_FIGURES]
        fallback = message.facts.pop("eager_fallback", None)
        if isinstance(fallback, str):
            self.trial.eager_fallback = fallback[:300]
        self.trial.was_hooked |= bool(message.facts.pop("hooked", False))
        unattached = message.facts.pop("unattached", None)
        if isinstance(unattached, str):
            self.trial.unattached = unattached[:400]
            raise AttachError(self.trial.unattached)
        hosts = message.facts.pop("helper_hosts", None)
        if isinstance(hosts, list):
            self._note_helper_hosts({str(host) for host in hosts})
        self.trial.facts |= message.facts
        external_argument = message.facts.get("helpers")
        if self._sampler and isinstance(external_argument, str):
            self._sampler.processes.external_argument = external_argument
        if len(self.trial.reported | self.trial.better) + len(self.trial.facts) > MAX_FIGURES:
            raise TrialError(f"reported over the limit of {MAX_FIGURES} different figures")

    def _note_helper_hosts(self, hosts: set[str]) -> None:
        if not self.trial.used_other_machines and not all(map(is_this_machine, hosts)):
            self.trial.used_other_machines = True
            self.trial.notes.append("had helpers on other machines, so its memory, CPU time and cost are not known")

    def _note_told_pace(self, message: Message) -> None:
        if message.step_s:
            self._told_paces[message.rank] = Pace(**message.model_dump(include=set(Pace.model_fields)))
            self.trial.paces = list(self._told_paces.values())

    def _note_mark(self, message: Message) -> None:
        """Record a mark. Only rank 0 is sure to share our clock."""
        now = time.monotonic()
        at = message.at if message.rank == 0 and message.at and self.tree.started < message.at < now else now
        self.marks.append(
            Mark(**message.model_dump(include={"name", "step", "size_bytes"}), at_s=at - self.tree.started)
        )
        if len(self.marks) > MAX_MARKS:
            raise TrialError(f"sent over the limit of {MAX_MARKS:,} marks")

    def _note_paces(self, answers: list[Message]) -> None:
        """Record each rank's pace in the last leg.

        Where the ranks say that they never wait for each other, a step is their own work.
        """
        are_independent = bool(self.trial.facts.get("independent_ranks"))
        times = {answer.rank: [answer.seconds / answer.steps] for answer in answers}
        self.trial.paces = [
            Pace(rank=rank, host=self._hosts[rank], step_s=step_s, own_s=step_s if are_independent else [])
            for rank, step_s in times.items()
        ]

    def _note_exit(self) -> None:
        ending = self._ending.poll()
        assert ending is not None
        ended = max(ending.ended, self._other_nodes.ended if self._other_nodes else 0)
        stopped_s = sum(max(0.0, min(resumed, ended) - stopped) for stopped, resumed in self._stops)
        self.trial.wall_s = ended - self.tree.started - self._paused_s - stopped_s
        if ending.written is not None:
            self.trial.written_bytes = max(0, ending.written - self.log.stat().st_size)
        if self._ending.ended_idle:
            self.trial.notes.append(f"left {self._ending.ended_idle} idle in the background, which is not in its time")
        self._check_device()
