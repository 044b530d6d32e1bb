"""Expectations, stragglers, and the workloads that try hardware."""

import statistics
from pathlib import Path

import pytest
from support import PYTHON, values_of, write_study

import evenbench
from evenbench.analysis.gates.acceptance import acceptance_of
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats.pairs import RoundTimes
from evenbench.analysis.stragglers import ranks_of
from evenbench.errors import InputError
from evenbench.records.results import Result, Site, Summary
from evenbench.records.trials import Pace, Trial
from evenbench.store.site_runs import site_folder

#: Reports 0.40, 0.41 and 0.42 in its three rounds, for an interval from 0.385 to 0.435.
REPORTER = {
    "name": "a",
    "command": f"{PYTHON} -c 'from evenbench import trial; trial.report(mfu=0.4 + (trial.seed - 42) / 100)'",
}


@pytest.mark.parametrize(
    ("expect", "outcome"),
    [
        ("mfu >= 0.38", "pass"),
        ({"MFU": {"min": "41%"}}, "unknown"),
        ([{"metric": "mfu", "at_least": 0.44}, "wall_s <= 1h"], "fail"),
        ({"mfu": "at most 0.3"}, "fail"),
        ("mfuu >= 0.1", "unknown"),
    ],
)
def test_an_expectation_is_held_against_the_whole_interval(cli, expect, outcome):
    study = write_study(REPORTER, expect=expect, rounds=3)
    assert cli.json("run", study, "--out", "run", status=int(outcome != "pass"))["acceptance"]["outcome"] == outcome
    page = Path("run/acceptance.html").read_text()
    assert f"<h1>{outcome.capitalize()}: " in page and str(Path.cwd()) not in page


def test_a_failed_row_fails_its_expectation():
    study = {"contenders": [REPORTER, {"command": "false"}], "expect": "mfu >= 0.1", "rounds": 1}
    assert [one.outcome for one in evenbench.run(study).analysis.acceptance.judgements] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"expect": "mfu"}, "needs a metric and a limit"),
        ({"expect": "mfu >= lots"}, "no limit for mfu"),
        ({"expect": {"metric": "mfu", "at_least": 1, "contender": "b"}}, "no contender 'b'"),
        ({"each_node": True}, "needs a Slurm or Kubernetes site"),
    ],
)
def test_bad_acceptance_keys_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        evenbench.run({"contenders": [REPORTER], **keys})


@pytest.mark.parametrize(("factor", "stragglers"), [(1.02, []), (1.3, [2])])
def test_a_straggler_is_named_by_its_own_work_though_all_steps_are_equal(factor, stragglers):
    def own(rank):
        return [(1 + (rank + part) % 3 / 100) * (factor if rank == 2 else 1) for part in range(8)]

    paces = [Pace(rank=rank, step_s=[5.0], own_s=own(rank)) for rank in range(4)]
    trial = Trial(id="a", comparison="a", contender="a", kind="full", round=0, seed=0, started="", paces=paces)
    assert [rank.rank for rank in ranks_of([trial]) if rank.verdict == "slower"] == stragglers


@pytest.mark.parametrize("times", [[1, 2], [3, 1, 2], [2, 2, 9, 1], [5, 1, 4, 4, 2, 8, 7]])
def test_a_rank_is_held_against_the_median_of_the_others(times):
    paces = [Pace(rank=rank, step_s=[9.0], own_s=[time] * 3) for rank, time in enumerate(times)]
    trial = Trial(id="a", comparison="a", contender="a", kind="full", round=0, seed=0, started="", paces=paces)
    expected = [statistics.median(times[:rank] + times[rank + 1 :]) / time for rank, time in enumerate(times)]
    assert [rank.speedup.value for rank in ranks_of([trial])] == pytest.approx(expected)


def test_nodes_whose_long_names_differ_only_at_the_end_keep_their_records_apart():
    assert len({site_folder(Path(), f"gke/gke-cluster-a3-megagpu-8g-pool-1a2b3c4d-{end}") for end in ("a1", "b2")}) == 2


@pytest.mark.parametrize(
    ("status", "times", "outcome"),
    [
        ("ok", [1.01, 0.99, 1], "pass"),
        ("ok", [1.3] * 3, "fail"),
        ("ok", [1, 1.3, 1.9], "unknown"),
        ("skipped", [], "unknown"),
    ],
)
def test_a_node_passes_only_if_it_ran_and_kept_up(status, times, outcome):
    def node(name, status, times):
        row = Result(workload="w", contender="a", site=name, params={}, comparison="1", status=status)
        return ResultRow(
            row,
            name,
            Site(name=name, run="", created="", machine={}, cluster="c", node=name),
            round_times=RoundTimes(dict(enumerate(times))),
        )

    entries = [node("odd", status, times), *(node(name, "ok", [1, 1, 1]) for name in "abc")]
    assert acceptance_of([Ranking(Summary(id="1", title="w", margin=0.03), entries)], []).outcome == outcome


def test_a_logged_job_may_outlast_the_timeout_while_it_makes_steps():
    steps = "for n in 1 2 3 4 5 6; do echo completed step: $n, seconds: 1.0, loss: 1; sleep 1; done"
    study = {"workloads": ["logged-training"], "contenders": [{"name": "a", "command": steps}], "timeout": 4}
    assert evenbench.run(study, rounds=1).ok


@pytest.mark.slow
def test_matmul_and_all_reduce_give_their_rates():
    workloads = [{"name": "matmul", "side": 256}, {"name": "all-reduce", "message_bytes": "1MB", "devices_per_node": 3}]
    product, total = evenbench.run({"workloads": workloads, "contenders": ["torch"]}, rounds=1).results
    assert values_of(product)["tflops_per_device"] == pytest.approx(2 * 256**3 / values_of(product)["step_s"] / 1e12)
    assert values_of(total)["bus_bytes_per_s"] == pytest.approx(1e6 / values_of(total)["step_s"] * 4 / 3)
    assert [rank["rank"] for rank in total["ranks"]] == [0, 1, 2]
