import time
from types import SimpleNamespace

import psutil
import pytest
from support import script

import evenbench
from evenbench.envs.install_status import InstallStatus
from evenbench.report.live import ConsoleProgress
from evenbench.util.progress import Countdown, Progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


def test_a_countdown_goes_by_the_rate_that_it_has_seen(clock):
    countdown = Countdown()
    assert countdown.left(0.5) == ""
    clock.now += 20
    assert countdown.left(0.5) == ""
    assert countdown.left(0.6) == ", 1:20 left"
    assert countdown.left(0.5001) == ", 27:46:20 left"


def test_an_install_shows_its_bytes_while_no_file_is_whole(clock, monkeypatch):
    network = SimpleNamespace(bytes_recv=5 * 10**9)
    monkeypatch.setattr(psutil, "net_io_counters", lambda: network)
    status = InstallStatus()
    output = "Resolved 2 packages in 9ms\nDownloading torch (768.0MiB)\nDownloading numpy (256.0MiB)\n"
    assert status(output) == "0 B of 1.07 GB"
    clock.now += 30
    network.bytes_recv += 2**28
    assert status(output) == "268 MB of 1.07 GB, 1:30 left"
    output += " Downloaded numpy\n Downloaded torch\n   Building fasttext==0.9.3\n"
    assert status(output) == "compiling fasttext"
    assert status(f"{output}      Built fasttext==0.9.3\nInstalled 3 packages in 1s\n") == "compiling its Python files"


def test_a_log_gets_the_time_so_far_and_the_time_left(clock, capsys):
    with ConsoleProgress() as progress:
        progress.expect(100, or_more=True)
        clock.now += 40
        progress.status("round 2")
    assert capsys.readouterr().err == "0:40 round 2, 1:00 or more left\n"


def estimates_of(contenders, rounds):
    estimates = []

    class Recorded(Progress):
        def expect(self, seconds, or_more=False):
            estimates.append((seconds, or_more))

    evenbench.run({"contenders": contenders, "rounds": rounds, "why": False}, progress=Recorded())
    return estimates


def test_each_round_after_the_first_comes_with_an_estimate():
    *estimates, last = estimates_of([script("a")], rounds=3)
    assert [(seconds > 0, or_more) for seconds, or_more in estimates] == [(True, False)] * 2
    assert last == (None, False)


@pytest.mark.slow
def test_a_first_round_to_the_jobs_end_does_not_set_the_estimate():
    steps, step_s = 800, 0.01
    loop = f"from evenbench import trial; import time\nfor _ in trial.steps(range({steps})): time.sleep({step_s})"
    contenders = [{"name": name, "command": f"python3 -c '{loop}'"} for name in "ab"]
    seconds, _ = estimates_of(contenders, rounds=2)[0]
    assert seconds < 2 * steps * step_s
