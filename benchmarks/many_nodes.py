"""What `each_node` asks of a login node and a scheduler, on a simulated cluster. 512 nodes take about 12 minutes."""

import bisect
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import HERE, options

sys.path.append(str(HERE.parent / "tests"))
from services.simulated import SimulatedCluster

SAMPLE_S = 0.5
SCHEDULER = ("sbatch", "squeue", "sinfo", "scancel", "kubectl")


def processes_of(cluster, known):
    """Yield the command and all that it started, also what has detached itself. They inherit the cluster's variable."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process not in known:
                known[process] = process.environ().get("SIMULATED_CLUSTER") == str(cluster.folder)
            if known[process]:
                yield process.pid, process.cmdline(), process.memory_info().rss


def watch(cluster, command):
    """Return the most connections at once, and the most memory: of the command, of all else, and of both."""
    peaks = dict.fromkeys(("connections", "command", "site", "both"), 0)
    known = {}
    while command.poll() is None:
        found = list(processes_of(cluster, known))
        # For a moment a new process shares the command's memory, and has its arguments.
        found = [(pid, words, memory) for pid, words, memory in found if pid == command.pid or words != command.args]
        launching = sum(memory for pid, _, memory in found if pid == command.pid)
        total = sum(memory for *_, memory in found)
        connections = sum(
            words[-1:] == ["serve"] or "kubectl" in words for _, words, _ in found if "-c" not in words[:2]
        )
        now = {"connections": connections, "command": launching, "site": total - launching, "both": total}
        peaks = {name: max(peak, now[name]) for name, peak in peaks.items()}
        time.sleep(SAMPLE_S)
    return peaks


def measure(kind, chosen, folder):
    nodes = [f"n{number:03}" for number in range(chosen.nodes)]
    faults = {"down": nodes[1:2], "broken": nodes[2:3]}
    cluster = SimulatedCluster(folder / "cluster", nodes=chosen.nodes, job_s=chosen.job_s, **faults)
    cluster.record("sound", "sleep 0.1", rounds=5)
    cluster.record("broken", "false", rounds=5)
    site = {"name": "hpc", "kind": kind, "home": str(folder / "home")}
    site |= {"host": "login", "python": os.path.realpath(sys.executable)} if kind == "slurm" else {"jobset": False}
    contender = {"name": "job", "command": "sleep 0.1", "nodes": "all"}
    (folder / "study.yaml").write_text(json.dumps({"contenders": [contender], "sites": [site], "each_node": True}))
    began = time.time()
    with (folder / "out.json").open("w") as out:
        arguments = [sys.executable, "-m", "evenbench", "run", "study.yaml", "--yes", "--json", "--out", "run"]
        with subprocess.Popen(arguments, cwd=folder, env=os.environ | cluster.variables, stdout=out) as command:
            peaks = watch(cluster, command)
    seconds = time.time() - began
    document = json.loads((folder / "out.json").read_text())
    finished = sum(row["status"] == "ok" for row in document["results"])
    calls = sorted(when for when, _ in cluster.calls(*SCHEDULER))
    busiest = max(bisect.bisect_left(calls, when + 60) - number for number, when in enumerate(calls))
    print(f"{kind}, {chosen.nodes} nodes, of which one is down and one fails: {seconds:.0f} s")
    print(f"  jobs that finished: {finished}; failed nodes: {document['acceptance']['failed_nodes']}")
    print(f"  connections at once: {peaks['connections']}")
    print(f"  scheduler calls: {len(calls)}, or {len(calls) / seconds:.2f} a second; {busiest} in the busiest minute")
    memory = {name: f"{peak / 1e6:.0f} MB" for name, peak in peaks.items()}
    print("  peak memory: {command} the command, {site} all that it starts, {both} together".format(**memory))
    if kind == "kubernetes":
        state = cluster.state
        print(
            f"  objects sent to the cluster: at most {state['most_bytes'] / 1e6:.1f} MB; {len(state['objects'])} left"
        )


if __name__ == "__main__":
    chosen = options(__doc__, nodes=512, job_s=60, kinds=["slurm", "kubernetes"])
    for kind in chosen.kinds:
        with tempfile.TemporaryDirectory() as scratch:
            measure(kind, chosen, Path(scratch))
