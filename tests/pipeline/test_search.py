"""A tune's search, with made-up trials in place of processes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import by_name

import evenbench
from evenbench.errors import InputError
from evenbench.records.checks import CheckRound, UpdateCheck
from evenbench.records.trials import Leg, Loop, Usage
from evenbench.report import tuning as tune_report
from evenbench.shapes import report_of
from evenbench.shapes.knobs.rounds import KnobRounds
from evenbench.shapes.knobs.variants import variant_of
from evenbench.shapes.steps.rounds import StepRounds

STEPS = 1000
SCRIPT = {"device": "cpu", "version": [2, 9], "models": [{"kind": "Net", "name": "net"}]}


@dataclass
class Made:
    """A made-up variant."""

    step_s: float
    check: str = "same"
    #: What its full trial and the race read, if that is not the truth.
    lucky_s: float | None = None
    compile_s: float = 0.0
    memory: float | None = 5e8
    has_effect: bool = True
    #: The kind of trial in which it fails.
    fails_in: str | None = None


class Machine:
    """Stands in for all that starts a process. A variant's name is its knob's."""

    def __init__(self, monkeypatch):
        self.variants = {}
        self.rounds = []
        self.stop_after = None
        self.noise = np.random.default_rng(0)
        monkeypatch.setattr(StepRounds, "before_rounds", lambda rounds: self.screen(rounds))
        monkeypatch.setattr(KnobRounds, "run_round_within", lambda rounds, *a: self.run_round(rounds, *a))
        monkeypatch.setattr(KnobRounds, "next_variants", lambda _, standings: self.next_variants(standings))
        monkeypatch.setattr("evenbench.system.machine.busy_now", lambda: None)

    def tune(self, baseline=None, options=(), **variants):
        self.variants = {"baseline": baseline or Made(0.01), **variants}
        return evenbench.tune(command="python train.py", out="run", **{"budget": 1000, **dict(options)})

    def next_variants(self, standings):
        return [variant_of(standings[0].contender, {name: True}) for name in list(self.variants)[1:]]

    def screen(self, rounds):
        context = rounds.context
        for contender in context.index.working_contenders:
            if not context.index.of(contender, "full"):
                self.store(context, contender, "full", 0, is_fresh=False)
        tried = [contender.name for contender in context.comparison.contenders[1:]]
        checks = {name: UpdateCheck(status=self.variants[name].check, by="updates", hint="A hint.") for name in tried}
        context.run.add_check(CheckRound(comparison=context.comparison.id, reference="baseline", checks=checks))

    def run_round(self, rounds, contenders, seconds, is_fresh):
        if len(self.rounds) == self.stop_after:
            raise KeyboardInterrupt
        number = len(self.rounds)
        self.rounds.append(([contender.name for contender in contenders], is_fresh))
        for contender in contenders:
            self.store(rounds.context, contender, "timing", number, is_fresh)

    def store(self, context, contender, kind, number, is_fresh):
        made = self.variants[contender.name]
        trial = context.new_trial(contender, kind, number, 0)
        step_s = (made.step_s if is_fresh else made.lucky_s or made.step_s) * self.noise.lognormal(0, 0.01)
        first = [Leg(steps=1, seconds=step_s + made.compile_s, end_step=1), Leg(steps=1, seconds=step_s, end_step=2)]
        legs = [Leg(steps=499, seconds=499 * step_s, end_step=end) for end in (501, STEPS)]
        trial.loop = Loop(startup_s=1, steps=STEPS, warm_up=first, stretches=legs)
        trial.spent_s = 3
        if kind == "full":
            trial.wall_s = trial.spent_s = 1 + trial.loop.train_s
            trial.usage = Usage(peak_memory_bytes=made.memory)
            trial.facts = {"script": SCRIPT, "knobs": list(contender.options) if made.has_effect else []}
        if made.fails_in == kind:
            trial.failure = "exited with status 1"
        context.run.add_trial(trial)

    def entrants(self, fresh):
        return {name for names, is_fresh in self.rounds if is_fresh == fresh for name in names}


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def words(run):
    report = tune_report.report_of(report_of(run.analysis))
    return "\n".join([report.headline, *(text for _, text in report.notes)])


def test_only_close_leaders_race_and_only_the_winner_is_confirmed(machine, cli):
    run = machine.tune(slow=Made(0.02), good=Made(0.0056), best=Made(0.005), broken=Made(0.001, fails_in="full"))
    assert (run.recommended, run.exit_status) == ("best", 0)
    assert machine.entrants(fresh=False) == {"baseline", "good", "best"}
    assert machine.entrants(fresh=True) == {"baseline", "best"}

    document = cli.json("report", "run")
    rows = by_name(document["results"])
    assert document["recommended"] == "best" and list(rows) == list(machine.variants)
    assert [row["verdict"] for row in rows.values()] == ["baseline", "unknown", "unknown", "faster", None]
    assert rows["best"]["speedup"] == document["tune"]["gain"]
    assert rows["best"]["speedup"]["value"] == pytest.approx(11 / 6, rel=0.02), "with its start-up"
    assert rows["good"]["speedup"]["low"] is None
    for text in (cli("report", "run").stdout, cli("report", "run", "--format", "md").stdout):
        assert "Use best." in "".join(text.strip().splitlines()[:3])
    assert "<h1>Use best." in Path("run/report.html").read_text()


def test_the_luck_of_the_search_is_not_in_the_gain(machine):
    run = machine.tune(lucky=Made(0.01, lucky_s=0.005), also=Made(0.01, lucky_s=0.0052))
    assert (run.recommended, run.tuning.outcome, run.exit_status) == ("baseline", "unconfirmed", 0)
    assert by_name(run.results)["lucky"]["speedup"]["value"] == pytest.approx(1, abs=0.03)
    assert "lucky led the search, but was not confirmed" in words(run)


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        (Made(0.005, check="different"), "as fast, but gives other results.\n  A hint."),
        (Made(0.005, check="unchecked"), "as fast, but was not shown to give the same results"),
        (Made(0.005, has_effect=False), "fast had no effect on this script"),
        (Made(0.005, memory=2e9), "over the limit of 1.00 GB"),
    ],
)
def test_what_may_not_be_recommended_is_shown_with_its_reason(machine, variant, reason):
    run = machine.tune(fast=variant, options={"max_memory": "1GB"})
    assert (run.recommended, run.exit_status, machine.rounds) == ("baseline", 0, [])
    assert reason in words(run)


def test_a_slower_variant_is_recommended_if_it_alone_keeps_the_limits(machine):
    run = machine.tune(Made(0.01, memory=2e9), lean=Made(0.02), options={"max_memory": "1GB"})
    assert (run.recommended, run.tuning.outcome, run.exit_status) == ("lean", "keeps-limits", 0)
    assert run.tuning.gain.high < 1


@pytest.mark.parametrize("memory", [2e9, None])
def test_it_fails_if_nothing_is_shown_to_keep_the_limits(machine, memory):
    run = machine.tune(Made(0.01, memory=2e9), fast=Made(0.005, memory=memory), options={"max_memory": "1GB"})
    assert (run.recommended, run.tuning.outcome, run.exit_status) == ("baseline", "over-limits", 1)


def test_nothing_is_tried_if_the_baseline_fails(machine):
    run = machine.tune(Made(0.01, fails_in="full"), fast=Made(0.005))
    assert (run.recommended, run.exit_status, len(run.results)) == (None, 1, 1)


def test_a_winner_that_fails_when_confirmed_gives_way_to_the_next(machine):
    run = machine.tune(flaky=Made(0.002, fails_in="timing"), sound=Made(0.005))
    assert (run.recommended, run.exit_status) == ("sound", 0)


def test_compiling_is_recommended_only_for_a_job_in_which_it_pays_back(machine):
    compiled = Made(0.005, compile_s=20)
    short = machine.tune(compile=compiled)
    assert short.recommended == "baseline"
    steps = words(short).partition("pays back from about ")[2].split()[0]
    assert int(steps.replace(",", "")) == pytest.approx(4000, rel=0.06)

    Path("run").rename("short")
    long = machine.tune(compile=compiled, options={"steps": 20_000})
    assert long.recommended == "compile"
    assert long.tuning.gain.value == pytest.approx(201 / 121, rel=0.03)


def test_the_budget_holds_and_more_of_it_goes_on_with_the_search(machine):
    variants = {f"v{number}": Made(0.01 - number / 2000) for number in range(1, 13)}
    run = machine.tune(**variants, options={"budget": 120})
    assert sum(trial.spent_s for trial in run.analysis.runs[0].trials) <= 120
    assert [row["contender"] for row in run.results[1:]] + run.tuning.untried == list(variants)
    assert run.tuning.untried and "The budget had no room for" in words(run)

    before = len(machine.rounds)
    run = evenbench.resume("run", budget="10m")
    assert (run.recommended, run.tuning.untried) == ("v12", [])
    assert run.tuning.rounds == sum(is_fresh for _, is_fresh in machine.rounds[before:])


def test_an_interrupted_confirmation_goes_on_with_the_same_choice(machine):
    machine.stop_after = 2
    with pytest.raises(KeyboardInterrupt):
        machine.tune(fast=Made(0.005))
    unfinished = evenbench.open_run("run")
    assert (unfinished.recommended, unfinished.tuning.outcome) == (None, "unfinished")
    machine.stop_after = None
    run = evenbench.resume("run")
    assert (run.recommended, run.tuning.rounds, len(machine.rounds)) == ("fast", 5, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a model or a command"),
        ({"command": "true", "max_p99": "5ms"}, "--max-p99: is for a model"),
        ({"command": "true", "max_memory": "lots"}, "--max-memory: 'lots' is not a size"),
        ({"command": "true", "use": "torhc"}, "--use: unknown contender 'torhc'"),
        ({"command": "true", "use": "torch", "python": "python3"}, "Give one of them"),
        ({"command": "true", "settings": ["threads=[1, 2]"]}, "one contender at one setting"),
        ({"command": "true", "settings": ["rounds=3"]}, "does not go with `tune`"),
        ({"command": "true"}, "nothing to tune: the command showed no PyTorch training"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        evenbench.tune(**options)
