"""When the job on all nodes starts, and on which of them, with jobs that stand in for a scheduler's."""

from pathlib import Path

import pytest

from evenbench.pipeline.local_run import manifest_for
from evenbench.records.launches import JobStatus
from evenbench.remote.sites import controller, dispatch
from evenbench.remote.sites.job import Node, SiteJob
from evenbench.remote.sites.nodes import spread
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import parts_of
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.util.files import write_atomically
from evenbench.util.progress import Progress


class StandInCluster:
    def __init__(self):
        self.nodes = {name: Node(name, 0) for name in ("n0", "n1", "n2")}
        #: The sites of the jobs that were started, by name.
        self.started = {}
        #: By site, what happens while its job runs.
        self.meanwhile = {}

    def run(self):
        contender = {"command": "true", "nodes": "all"}
        study = {"contenders": [contender], "sites": [{"name": "hpc", "kind": "slurm", "wait": 0.1}], "each_node": True}
        self.folder = RunFolder.create(manifest_for(spread(make_plan(document_for(Request(study))))), Path("run"))
        return self.resume()

    def resume(self):
        return dispatch.complete_sites(self.folder, Progress())


@pytest.fixture
def cluster(home, monkeypatch):
    cluster = StandInCluster()

    class Job(SiteJob):
        script = remove = _agent_command = lambda *_: None

        def nodes(self, only=None):
            return [node for node in cluster.nodes.values() if node.name not in self.site.exclude]

        def check_reachable(self):
            self._check_nodes()

        def start(self, bundle, variables):
            cluster.started[self.site.name] = self.site

        def poll(self):
            cluster.meanwhile.pop(self.site.name, lambda: None)()
            write_atomically(self.inbox / "run.json", cluster.folder.manifest.model_dump_json())
            return JobStatus(state="done")

    monkeypatch.setitem(controller.JOBS, "slurm", Job)
    monkeypatch.setattr("evenbench.remote.sites.groups.LONGEST_GAP_S", 0.0)
    return cluster


def test_a_node_that_goes_down_after_its_own_job_is_left_out(cluster):
    cluster.meanwhile["hpc/n1"] = lambda: cluster.nodes.update(n1=Node("n1", 0, "down"))
    assert {status.state for status in cluster.run().values()} == {"done"}
    assert (cluster.started["hpc"].nodes, cluster.started["hpc"].exclude) == (2, ["n1"])
    assert parts_of(cluster.folder)[-1].left_out == ["n1"]


@pytest.mark.parametrize("is_set_aside", [False, True])
def test_a_node_that_does_not_return_ends_after_the_wait(cluster, is_set_aside):
    cluster.nodes["n1"] = Node("n1", 0, "away", is_set_aside, may_return=True)
    status = cluster.run()["hpc/n1"]
    assert "the site's `wait`" in status.words and status.node_fault != is_set_aside


def test_cancelling_one_node_lets_the_others_go_on_together(cluster):
    cluster.meanwhile["hpc/n1"] = lambda: dispatch.cancel(cluster.folder, ["hpc/n1"])
    statuses = cluster.run()
    assert (statuses["hpc/n1"].state, statuses["hpc"].state) == ("cancelled", "done")
    assert cluster.started["hpc"].exclude == ["n1"]


@pytest.mark.parametrize("sites", [[], ["hpc"]])
def test_a_cancelled_joint_job_starts_only_on_resuming(cluster, sites):
    cluster.meanwhile["hpc/n1"] = lambda: dispatch.cancel(cluster.folder, sites)
    assert cluster.run()["hpc"].state == "cancelled" and "hpc" not in cluster.started
    assert cluster.resume()["hpc"].state == "done" and cluster.started["hpc"].nodes == 3
