from pathlib import Path

import pytest
from gate import alarm_rate
from support import run_study
from synthetic import write_run

import evenbench
from evenbench.errors import InputError


def outcomes(step_s=0.01, threshold=0.05, **changes):
    found = evenbench.compare(
        write_run("old", {"net": 0.01}), write_run("new", {"net": step_s}, seed=1, **changes), threshold
    )
    assert found.regressed == any(gate.outcome == "regressed" for gate in found.gates)
    return {gate.metric: gate.outcome for gate in found.gates if gate.outcome != "unchanged"}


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


def test_drift_between_runs_seldom_raises_an_alarm():
    assert alarm_rate("shared: drift 5%, rounds 3%, unseen by the probe", 0, tries=2000) <= 0.05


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
    assert outcomes(step_s=0.02, params={"workers": 0}) == {"step_s": "regressed"}
