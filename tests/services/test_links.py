"""A sweep of real links: each node is a network namespace, on a bridge that nothing else can reach."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import SCRIPTS

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress

CLUSTER = """
set -e
trap 'exit 1' TERM
mount -t tmpfs none /run
ip link add switch type bridge && ip link set switch up
node=0
for rate in $RATES; do
    ip netns add n$node
    ip link add port$node type veth peer name eth0 netns n$node
    ip link set port$node master switch up
    ip -n n$node address add 192.0.2.1$node/24 dev eth0
    ip -n n$node link set eth0 up && ip -n n$node link set lo up
    tc -n n$node qdisc add dev eth0 root tbf rate $rate burst 256kb latency 200ms
    node=$((node + 1))
done
for number in $(seq 0 $((node - 1))); do
    { EVENBENCH_NODE=n$number ip netns exec n$number "$@" $node $number 192.0.2.10 || kill $$; } &
done
wait
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("tc"), reason="needs root and iproute2")
def test_a_throttled_link_is_named_and_the_sound_ones_are_not():
    prepare_environment(Contender(name="torch", use="torch"), "diagnostics", Progress())  # The nodes have no network.
    contender = {"name": "torch", "nodes": "all", "device": "cpu", "env": {"GLOO_SOCKET_IFNAME": "eth0"}}
    study = {"workloads": [{"name": "links", "message_bytes": "2MiB"}], "contenders": [contender], "timeout": 200}
    Path("study.json").write_text(json.dumps(study))
    node = [sys.executable, SCRIPTS / "one_of_several_nodes.py", "study.json"]
    rates = {"RATES": "100mbit 100mbit 50mbit 100mbit"}
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", CLUSTER, "sh"]
    subprocess.run([*isolated, *node], env=os.environ | rates, check=True, timeout=600)

    run = evenbench.open_run("run")
    assert run.analysis.acceptance, run.results
    assert run.analysis.acceptance.bad_links == ["n2"] and not run.ok
    assert 0 < run.results[0]["metrics"]["slowest_link_bytes_per_s"]["value"] < 60e6 / 8
    assert "Fail: a bad link was found at n2." in Path("run/acceptance.html").read_text()
