"""Usage and cost of jobs that take more than one machine."""

from pathlib import Path

from support import PYTHON, by_name, write_study

from evenbench.engine.multinode.usage import joint_usage
from evenbench.records.trials import Usage

FIRST = Usage(cpu_s=1, energy_j=10, peak_memory_bytes=100, gpu_utilization=0.2, memory_timeline=[(0.1, 100)])
SECOND = Usage(cpu_s=2, peak_memory_bytes=300, gpu_utilization=0.8)


def test_nodes_add_up_and_a_figure_that_one_lacks_is_not_known():
    assert joint_usage([FIRST, SECOND], was_graded=False) == Usage(cpu_s=3, peak_memory_bytes=400, gpu_utilization=0.5)


def test_a_graded_trial_on_several_nodes_has_no_totals():
    assert joint_usage([FIRST, FIRST], was_graded=True) == Usage(peak_memory_bytes=200, gpu_utilization=0.2)


def test_helpers_on_another_machine_leave_no_usage_and_no_cost(cli):
    Path("job.py").write_text("import sys\nfrom evenbench import trial\ntrial.describe(helper_hosts=sys.argv[1:])\n")
    hosts = {"here": "127.0.0.1 localhost", "spread": "127.0.0.1 192.0.2.1"}
    study = write_study(*({"name": name, "command": f"{PYTHON} job.py {hosts[name]}"} for name in hosts))
    rows = by_name(cli.json("run", study, "--rounds", 1, "--price", 1, "--out", "run")["results"])
    figures = {"cpu_s", "peak_memory_bytes", "cost_usd"}
    assert figures <= set(rows["here"]["metrics"])
    assert not figures & set(rows["spread"]["metrics"])
    assert "wall_s" in rows["spread"]["metrics"]
    assert "does not cover" in cli("report", "run", "--rank-by", "cost", status=2).stderr
