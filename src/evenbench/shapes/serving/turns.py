"""Decide which of a round's servers take turns, and how many, from what each did alone."""

from __future__ import annotations

from dataclasses import dataclass

from evenbench.analysis.rules import Round
from evenbench.records.loads import Load
from evenbench.records.plan import Contender, Plan
from evenbench.records.trials import Trial
from evenbench.shapes.sharing import MEMORY_SHARE
from evenbench.system import machine

MOST_TURNS = 10
#: Each piece starts the load generator anew, off the clock but within the budget.
SHORTEST_PIECE_S = 1.0
#: A concurrent piece begins with a burst, and ends with idle slots while its last replies come. It lasts this many
#: p99 latencies, so that neither shows in the figures. `benchmarks/load_pieces.py` measures what is left.
LATENCIES_PER_PIECE = 100


@dataclass(frozen=True)
class TurnPlan:
    turns: int
    #: Why a server runs alone, by its name. All the others take turns.
    reasons: dict[str, str]


def plan_turns(plan: Plan, contenders: list[Contender], rounds: list[Round]) -> TurnPlan:
    if plan.turns == "off" or len(contenders) < 2:
        why = "turns are switched off" if plan.turns == "off" else "there is only one contender"
        return TurnPlan(1, {contender.name: why for contender in contenders})

    reasons = {}
    candidates = []
    for contender in contenders:
        trial = _first_trial_alone(contender, rounds)
        if reason := _reason_in_study(contender) or _reason_in_trial(contender.name, trial):
            reasons[contender.name] = reason
        elif trial:
            candidates.append(trial)

    together: list[Trial] = []
    # The smallest first, so that one large server does not keep the others out.
    for trial in sorted(candidates, key=lambda trial: (_memory_bytes(trial), trial.contender)):
        if reason := _reason_beside(trial, together):
            reasons[trial.contender] = reason
        else:
            together.append(trial)
    if len(together) == 1:
        name = together.pop().contender
        reasons[name] = f"no other server can take turns with {name}"
    return TurnPlan(
        min((most_turns(trial.service.headline) for trial in together if trial.service), default=1), reasons
    )


def most_turns(load: Load) -> int:
    """Count the pieces that a closed loop like this one can be cut into, and still give the same figures."""
    # One request at a time has no burst and no idle slots, so a piece need only hold a request.
    latencies = 1 if load.concurrency == 1 else LATENCIES_PER_PIECE
    piece_s = max(SHORTEST_PIECE_S, latencies * load.figures["latency_p99_s"])
    return min(MOST_TURNS, int(load.seconds / piece_s))


def _first_trial_alone(contender: Contender, rounds: list[Round]) -> Trial | None:
    """Look only in whole rounds, since the reported memory must come from one of those."""
    trials = [trials[contender.name] for trials in rounds if contender.name in trials]
    return next(
        (trial for trial in trials if trial.mode != "turns" and trial.service and trial.service.listening), None
    )


def _reason_in_study(contender: Contender) -> str | None:
    name = contender.name
    if contender.is_endpoint:
        return f"{name} is an endpoint, which can't be stopped"
    if contender.image or contender.nodes > 1:
        where = "in a container" if contender.image else "on several nodes"
        return f"{name} runs {where}, where it can't be stopped"
    if contender.device not in (None, "cpu"):
        return _on_a_gpu(name)
    return None


def _reason_in_trial(name: str, trial: Trial | None) -> str | None:
    if not (trial and trial.service and trial.service.listening):
        return "servers run alone in their first round, which shows whether they can take turns"
    service = trial.service
    load = service.headline
    if service.search:
        return "a capacity search gives each server loads of its own"
    if load.by_turn:
        return "a conversation can't be cut into pieces"
    if not load.concurrency:
        return "an open loop's queue would empty at each turn"
    if trial.usage.peak_gpu_memory_bytes:
        return _on_a_gpu(name)
    if not trial.service.listening.processes or not trial.usage.peak_memory_bytes:
        return f"{name} serves from outside its command's process tree, where it can't be stopped"
    if trial.service.listening.processes > 1:
        return f"{name} has several workers, whose deadlines would tick on while stopped"
    if load.failed:
        return f"{name} failed requests, which could hold up the end of each turn"
    if load.generator.processes > 1:
        return f"{name} needs several load generators, which would start anew at each turn"
    if most_turns(load) < 2:
        return "the load is too short to be cut into turns"
    return None


def _reason_beside(trial: Trial, others: list[Trial]) -> str | None:
    for other in others:
        if shared := _ports(trial) & _ports(other):
            return f"{trial.contender} listens on port {min(shared)}, as {other.contender} does"
    if sum(map(_memory_bytes, [trial, *others])) > MEMORY_SHARE * machine.available_memory_bytes():
        return f"{trial.contender} does not fit in memory beside the others"
    return None


def _on_a_gpu(name: str) -> str:
    return f"{name} runs on a GPU, whose memory a stopped server keeps"


def _memory_bytes(trial: Trial) -> int:
    return trial.usage.peak_memory_bytes or 0


def _ports(trial: Trial) -> set[int]:
    assert trial.service and trial.service.listening
    return set(trial.service.listening.ports)
