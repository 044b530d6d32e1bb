import json
import shutil
from pathlib import Path

import pytest
from gate import MACHINES, exit_rates
from support import run_study
from synthetic import write_run

import evenbench
from evenbench.errors import InputError


def compared(step_s=0.01, threshold=0.05, **changes):
    return evenbench.compare(
        write_run("old", {"net": 0.01}), write_run("new", {"net": step_s}, seed=1, **changes), threshold
    )


def outcomes(**changes):
    """Of all that changed but the whole job's time, which follows the step's."""
    found = compared(**changes)
    assert found.regressed == any(gate.outcome == "regressed" for gate in found.gates)
    return {
        gate.metric: gate.outcome for gate in found.gates if gate.outcome != "unchanged" and gate.metric != "wall_s"
    }


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, {}),
        ({"step_s": 0.013}, {"step_s": "regressed"}),
        ({"step_s": 0.007}, {"step_s": "improved"}),
        ({"step_s": 0.013, "threshold": 0.4}, {}),
        ({"peak": 7e8}, {"peak_memory_bytes": "regressed"}),
        ({"accuracy": 0.92}, {"accuracy": "regressed"}),
        ({"accuracy": 0.99}, {"accuracy": "improved"}),
        ({"step_s": 0.0108}, {"step_s": "unknown"}),
        ({"step_s": 0.013, "noise": 0.3}, {"step_s": "unknown"}),
        ({"step_s": 0.013, "rounds": 1}, {"step_s": "unknown"}),
        ({"step_s": 0.013, "probe_s": 0.0065}, {"step_s": "unknown"}),
    ],
    ids=str,
)
def test_only_a_change_that_the_data_supports_is_a_regression(change, expected):
    assert outcomes(**change) == expected


def test_other_work_is_not_compared():
    with pytest.raises(InputError, match="the work differs in data"):
        outcomes(data="other")


@pytest.mark.parametrize("machine", MACHINES)
def test_drift_between_runs_seldom_raises_an_alarm(machine):
    tries = 3000 if machine.startswith("worst") else 300
    assert exit_rates(machine, 0, tries)[1] <= 0.05


def test_a_slowdown_of_a_fifth_on_a_steady_machine_never_passes():
    assert exit_rates("steady: drift 1%, rounds 1%", 0.2, tries=300)[0] == 0


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({}, 0, ""),
        ({"step_s": 0.0104}, 0, ""),
        ({"step_s": 0.009}, 0, ""),
        ({"step_s": 0.0108}, 2, "evenbench diff BASE -- COMMAND"),
        ({"step_s": 0.1, "rounds": 1}, 1, "--rounds 5"),
        ({"rounds": 1}, 2, "--rounds 5"),
        ({"peak": 5.4e8}, 2, "full_rounds=3"),
        ({"accuracy": 0.938}, 2, "full_rounds=3"),
        ({"step_s": 0.02}, 1, ""),
    ],
    ids=str,
)
def test_the_gate_passes_only_on_evidence(change, status, words):
    found = compared(**change)
    assert (found.exit_status, found.passed, found.regressed) == (status, status == 0, status == 1)
    assert words in " ".join(found.next_steps) and bool(words) == bool(found.next_steps)


def change_full_trial(run, change):
    for path in Path(run, "trials").glob("*.json"):
        trial = json.loads(path.read_text())
        if trial["kind"] == "full":
            path.write_text(json.dumps(trial | change))


def test_the_whole_jobs_time_is_gated_beside_the_steps():
    runs = write_run("old", {"net": 0.01}), write_run("new", {"net": 0.01})
    change_full_trial("new", {"wall_s": 60})
    found = evenbench.compare(*runs)
    assert {gate.metric: gate.outcome for gate in found.gates if gate.outcome != "unchanged"} == {"wall_s": "regressed"}


def test_a_job_that_no_longer_ends_within_the_budget_does_not_pass():
    runs = write_run("old", {"net": 0.01}), write_run("new", {"net": 0.01})
    change_full_trial("new", {"wall_s": None})
    found = evenbench.compare(*runs)
    assert found.exit_status == 2 and {gate.metric for gate in found.gates if gate.next_step} == {"wall_s", "accuracy"}


@pytest.mark.parametrize("harmed", ["old", "new"])
@pytest.mark.parametrize("harm", ["unfinished", "damaged", "empty"])
def test_an_unfinished_or_damaged_run_is_no_evidence(harmed, harm):
    runs = write_run("old", {"net": 0.01}), write_run("new", {"net": 0.01})
    trials = sorted(Path(harmed, "trials").iterdir())
    if harm == "damaged":
        trials[-1].write_text("{")
    else:
        Path(harmed, "results.json").unlink()
    if harm == "empty":
        shutil.rmtree(Path(harmed, "trials"))
    found = evenbench.compare(*runs)
    (next_step,) = found.next_steps
    assert found.exit_status == 2 and next_step.startswith(harmed)
    assert ("Restore it" if harm == "damaged" else f"evenbench resume {harmed}") in next_step


def test_a_row_that_cannot_be_compared_keeps_the_others_from_passing():
    write_run("old", {"a": 0.01, "b": 0.01})
    write_run("new", {"a": 0.01}, contenders=[{"name": "a", "use": "jax"}, {"name": "b", "use": "gensim"}])
    assert evenbench.compare("old", "new").exit_status == 2
    assert evenbench.compare("new", "old").exit_status == 0, "what did not run before can't have got worse"


def test_the_command_says_what_to_run_and_never_no_regression(cli, server):
    for name, command in (("old", "sleep 0.05"), ("new", "sleep 0.6")):
        run_study({"command": command}, out=name)
    for name, ttft_s in (("quick", 0.001), ("slow", 0.1)):
        evenbench.load(server(ttft_s=ttft_s).url, "mock", out=name, requests=4, output_tokens=2, warmup=0)
    for runs in (("old", "new"), ("quick", "slow")):
        printed = cli("compare", *runs, status=2).stdout
        assert "Undecided" in printed and "--rounds 5" in printed and "no regression" not in printed


@pytest.mark.slow
def test_the_command_gates_real_runs_lists_what_changed_and_executes_nothing(cli):
    for name, seconds, version in (("old", 0.05, "1.16.0"), ("new", 0.5, "1.17.0")):
        Path("job.sh").write_text(f"touch ran; sleep {seconds}\n")
        run_study({"name": "job", "command": "sh job.sh", "packages": [f"six=={version}"]}, out=name, rounds=8)
    Path("ran").unlink()
    printed = cli("compare", "old", "new", status=1).stdout
    assert all(words in printed for words in ("Regression: job (wall)", "six: 1.16.0 → 1.17.0", "file job.sh"))
    assert cli.json("compare", "new", "old")["regressed"] is False
    assert "5% or as 0.05" in cli("compare", "old", "new", "--threshold", "5", status=2).stderr
    cli("report", "old", "new", "-o", "page.html")
    assert not Path("ran").exists()


def test_a_contender_that_now_fails_is_a_regression():
    for name, command in (("old", "true"), ("new", "false")):
        run_study({"command": command}, out=name)
    (gate,) = evenbench.compare("old", "new").gates
    assert (gate.metric, gate.outcome) == ("status", "regressed")


def test_a_scripts_own_setting_is_part_of_the_code_under_test():
    scripts = [{"name": "net", "command": "true"}]
    old = write_run("old", {"net": 0.01}, contenders=scripts)
    new = write_run("new", {"net": 0.02}, seed=1, contenders=scripts, params={"workers": 0})
    assert {gate.metric: gate.outcome for gate in evenbench.compare(old, new).gates}["step_s"] == "regressed"
