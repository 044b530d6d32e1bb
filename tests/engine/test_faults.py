"""A contender's failure becomes a row, and the others go on."""

import signal
from pathlib import Path

import pytest
from support import PYTHON, by_name, run_study, script

from evenbench.engine.failures import exit_error
from evenbench.system import machine

FAULTS = {
    "raise": "ValueError: the shapes do not fit",
    "segfault": "crashed with SIGSEGV",
    "quit": "without ending its loop",
    "hang": "timed out",
    "nan": "NaN or infinity in w1",
    "allocate": "ran out of memory",
    "grow": "past the limit of 300 MB",
    "flood": "flooded its output",
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    faulty = [script(fault, fault=fault) for fault in FAULTS]
    faulty.append(script("in-turns", fault="raise", fault_in="timing"))
    faulty.append(script("fell-back", device="cpu") | {"device": "cuda"})
    faulty.append(script("no-package") | {"packages": ["numpy>2", "numpy<1"]})
    limits = {"timeout": "5s", "memory_limit": "300MB"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "has_unlisted_gpu", lambda: True)  # Or "fell-back" would not even start.
        run = run_study(script("a"), *faulty, script("b"), out=tmp_path_factory.mktemp("run"), **limits)
    return by_name(run.results)


@pytest.mark.parametrize(
    ("name", "cause"),
    [*FAULTS.items(), ("in-turns", "ValueError"), ("fell-back", "fell back to cpu"), ("no-package", "cannot lock")],
)
def test_a_fault_is_a_failed_row_with_its_cause_and_log(rows, name, cause):
    row = rows[name]
    assert (row["status"], row["verdict"], row["speedup"], row["metrics"]) == ("failed", None, None, {})
    assert cause in row["reason"]
    assert Path(row["log"]).stat().st_size < 2_200_000


def test_the_others_are_still_checked_and_ranked(rows):
    assert (rows["b"]["check"]["status"], rows["b"]["rounds"], rows["a"]["verdict"]) == ("same", 1, "baseline")


def test_a_failed_baseline_hands_over_to_the_next():
    run = run_study(script("first", fault="raise"), script("a"), script("b"))
    assert by_name(run.results)["b"]["baseline"] == {"contender": "a", "site": "local"}
    assert by_name(run.results)["b"]["check"]["status"] == "same"
    assert "so a is the baseline" in run.analysis.results.comparisons[0].warnings[-1]


def test_a_failure_exits_1_and_prints_the_log(cli):
    printed = cli("run", "--cmd", "true", "--cmd", "no-such-program", "--rounds", 2, status=1).stdout
    assert "exited with status 127" in printed
    assert "not found" in Path(printed.partition("log: ")[2].splitlines()[0]).read_text()


@pytest.mark.parametrize("line", [r"b'not json\n'", r"""b'{"v":9,"event":"begin"}\n'""", "b'x'*2**21"])
def test_a_broken_protocol_is_the_contenders_failure(line):
    Path("speak.py").write_text(
        "import json, os, socket, time\n"
        "channel = socket.socket(socket.AF_UNIX)\n"
        "channel.connect(json.load(open(os.environ['EVENBENCH_JOB']))['socket'])\n"
        f"channel.sendall({line})\n"
        "time.sleep(100)\n"
    )
    assert "broke the trial protocol" in run_study({"command": f"{PYTHON} speak.py"}).results[0]["reason"]


def test_an_abort_is_explained_by_the_line_above_its_stack_trace(tmp_path):
    frames = ["    @     0x7f42cb240634  absl::LogMessage::Flush()"] * 40 + ["    @     0x7f42d26a71f5  (unknown)"]
    log = tmp_path / "trial.log"
    log.write_text("\n".join(["F1226 rendezvous.cc:161] Timeout", "*** Check failure stack trace: ***", *frames]))
    assert str(exit_error(-signal.SIGABRT, log)) == "crashed with SIGABRT: F1226 rendezvous.cc:161] Timeout"
