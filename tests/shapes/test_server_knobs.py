"""A tune of a server."""

import pytest
from support import by_name

import evenbench
from evenbench.analysis.tuning import Standing
from evenbench.api.tuning import TuneRequest
from evenbench.errors import InputError
from evenbench.records.checks import Check
from evenbench.records.results import Baseline, Result
from evenbench.shapes.server_knobs.variants import next_variants
from evenbench.study.plan import make_plan

#: Nothing is compiled for these tests.
READY = "llama.cpp.packages=[conda:llama.cpp * cpu*]"
SMALL = ["input_tokens=8", "output_tokens=6", "requests=4", "warmup=0", "answer_tokens=4", "device=cpu"]


def plan_of(**options):
    return make_plan(TuneRequest("llm-serve", **options).document())


def standing(contender, seconds, obstacle=None, status="same"):
    row = Result(workload="w", contender=contender.name, site="s", comparison="c", params={}, status="ok")
    row.check = Check(status=status)
    row.baseline = Baseline(contender="llama.cpp", site="s")
    return Standing(contender, row, seconds, obstacle)


def test_each_setting_is_tried_once_on_the_best_variant_that_may_be_recommended():
    baseline = plan_of(settings=["concurrency=8", "threads=1", "device=cpu"]).comparisons[0].contenders[0]
    standings = [standing(baseline, 1.0)]
    outcomes = {
        "cache_type=f16": (0.8,),
        "cache_type=q8_0": (0.1, "gives other results", "different"),
        "batch_tokens=2048": (0.2, "does not keep p99 TPOT"),
        "slots=4": (0.7,),
    }
    while variants := next_variants(standings):
        matches = [outcome for knob, outcome in outcomes.items() if knob in variants[0].name]
        standings.append(standing(variants[0], *(matches[-1] if matches else (1.0,))))
    assert [each.contender.name.removeprefix("llama.cpp") for each in standings[1:]] == [
        "[cache_type=f16]",
        "[cache_type=q8_0]",
        "[batch_tokens=128, cache_type=f16]",
        "[batch_tokens=2048, cache_type=f16]",
        "[slots=4, cache_type=f16]",
        "[slots=2, cache_type=f16]",
    ]


def test_its_loads_are_short_unless_the_user_bounds_them():
    durations = [
        plan_of(settings=each).comparisons[0].contenders[0].params["duration"] for each in ([], ["requests=9"])
    ]
    assert durations == [10, None]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"contenders": ["llama.cpp", "transformers"]}, "one engine"),
        ({"max_p99": "1s"}, "latency_limit"),
        ({"settings": ["llama.cpp.check=none"]}, "baseline's answers"),
    ],
)
def test_what_does_not_suit_a_server_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        plan_of(**options)


@pytest.mark.slow
def test_a_real_engine_is_tuned_at_the_same_answers(cli):
    settings = [word for setting in (*SMALL, READY, "concurrency=2") for word in ("--set", setting)]
    found = cli.json("tune", "llm-serve", *settings, "--set", "tpot_limit=10s", "--budget", "90s")
    rows = by_name(found["results"])
    assert "log-probabilities within" in rows["llama.cpp[cache_type=f16]"]["check"]["covered"]
    assert rows[found["recommended"]]["check"]["status"] == "same"
    flags = rows[found["recommended"]]["facts"]["command"].partition("--model")[2]  # Those after the port.
    assert flags and found["tune"]["lines"][-1].endswith(flags)
    assert "--cache-type-k f16" in rows["llama.cpp[cache_type=f16]"]["facts"]["command"]


@pytest.mark.slow
def test_nothing_is_recommended_that_misses_a_limit():
    run = evenbench.tune("llm-serve", settings=[*SMALL, READY, "ttft_limit=0.0001"], budget="1s")
    assert (run.tuning.outcome, run.exit_status) == ("over-limits", 1)
    assert all("does not keep p99 TTFT" in tried.obstacle for tried in run.tuning.tried)
