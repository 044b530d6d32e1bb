"""The records that studies/accept-cluster.yaml would leave on a cluster of made-up nodes, with faults planted in it."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats.pairs import RoundTimes
from evenbench.records.diagnoses import Diagnosis, Finding, Links
from evenbench.records.health import GpuLoad, GpuState, Health, NodeState, PortState
from evenbench.records.plan import Manifest
from evenbench.records.results import Result, Site, Summary
from evenbench.records.stored import DataHashes, StoredRun
from evenbench.records.trials import Leg, Loop, Pace, Trial
from evenbench.runners.torch.hardware_pairs import sweep
from evenbench.study.document import Document
from evenbench.study.plan import make_plan
from evenbench.workloads import SteppedJob, workloads

STUDY = Path(__file__).parents[1] / "studies" / "accept-cluster.yaml"
GPU = "NVIDIA H100 80GB HBM3"
ROUNDS = 5
#: Each of these has a time on every device. The others have one for the whole node.
INDEPENDENT = ("matmul", "memory-bandwidth", "burn-in")
#: A step at 650 TFLOPS, and one of any other work.
MATMUL_S = 2 * 8192**3 / 650e12
OTHER_S = 0.004
LINK_BYTES_PER_S = 45e9


@dataclass(frozen=True)
class Noise:
    """Standard deviations, as shares. They are assumptions, and were not measured on a cluster."""

    #: What lasts: a GPU's silicon, and a node's cooling and host.
    device: float = 0.015
    node: float = 0.005
    #: From one round to the next.
    round: float = 0.01
    #: The chance that a node's round is disturbed, and so takes up to a third longer.
    hiccups: float = 0.02
    #: Of a link in one try, and the chance that it shares an uplink when all pairs run at once.
    link: float = 0.03
    collisions: float = 0.1


@dataclass
class Cluster:
    nodes: int
    seed: int = 0
    devices: int = 8
    noise: Noise = field(default_factory=Noise)
    #: How much longer a matrix product takes, by node, and by node and device.
    slow_nodes: dict[int, float] = field(default_factory=dict)
    slow_devices: dict[tuple[int, int], float] = field(default_factory=dict)
    #: The share of its bandwidth that a link has left, by node and device.
    bad_links: dict[tuple[int, int], float] = field(default_factory=dict)

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)
        self.names = [f"n{number}" for number in range(self.nodes)]
        self.plans = {nodes: _plan(nodes, self.devices) for nodes in (1, self.nodes)}

    def runs(self):
        """Return what each node stored, and then what all stored together."""
        trials = [[] for _ in self.names]
        for comparison in self._runnable(1):
            for node, times in enumerate(self._times(comparison.use)):
                trials[node] += self._trials(comparison, times)
        for node, of_node in enumerate(trials):
            for trial in of_node:
                trial.health = self.health(node) if trial.kind == "full" else None
        joint = []
        for comparison in self._runnable(self.nodes):
            joint += self._trials(comparison, np.hstack(self._times(comparison.use)))
        return [*map(self._run, self.names, trials), self._run(None, joint)]

    def rankings(self):
        """Return only the rows that name the nodes and links of a fleet. That is far quicker than analysing `runs`."""
        run = self._run(None, [])
        rankings = []
        for comparison in self._runnable(1):
            if comparison.use != "dcgm-diag":
                rows = [
                    self._row(run, comparison, *each)
                    for each in zip(self.names, self._times(comparison.use), strict=True)
                ]
                rankings.append(Ranking(Summary(id=comparison.id, title=comparison.title, margin=0.03), rows))
        links = next(comparison for comparison in self._runnable(self.nodes) if comparison.use == "links")
        row = self._row(run, links, None, np.ones((0, 1)))
        row.trials = self._trials(links, None)
        return [*rankings, Ranking(Summary(id=links.id, title=links.title, margin=0.03), [row])]

    def links(self):
        lasting = 1 + self.random.normal(0, self.noise.device, (self.nodes, self.devices))
        for end, share in self.bad_links.items():
            lasting[end] *= share

        def measure(pairs):
            first, second = np.array(pairs).T
            rates = LINK_BYTES_PER_S * np.minimum(lasting[first], lasting[second])
            rates *= 1 - abs(self.random.normal(0, self.noise.link, rates.shape))
            collides = self.random.random(rates.shape) < self.noise.collisions * 2 * (len(pairs) - 1) / self.nodes
            return np.where(collides, rates / 2, rates).tolist()

        return Links(hosts=self.names, **sweep(self.nodes, 16, self.seed, measure))

    def _times(self, workload):
        """Return the times by node, round and device."""
        noise, normal = self.noise, self.random.normal
        logs = normal(0, noise.node, (self.nodes, 1, 1)) + normal(0, noise.device, (self.nodes, 1, self.devices))
        logs = logs + normal(0, noise.round, (self.nodes, ROUNDS, self.devices))
        times = np.exp(logs)
        is_disturbed = self.random.random((self.nodes, ROUNDS, 1)) < noise.hiccups
        times *= 1 + is_disturbed * self.random.uniform(0, 1 / 3, is_disturbed.shape)
        if workload == "matmul":
            for node, longer in self.slow_nodes.items():
                times[node] *= 1 + longer
            for (node, device), longer in self.slow_devices.items():
                times[node, :, device] *= 1 + longer
        if workload not in INDEPENDENT:  # All wait for the slowest.
            times = times.max(axis=2, keepdims=True).repeat(self.devices, axis=2)
        return times * (MATMUL_S if workload in ("matmul", "burn-in") else OTHER_S)

    def _runnable(self, nodes):
        return [comparison for comparison in self.plans[nodes].comparisons if not comparison.contenders[0].skip]

    def _run(self, node, trials):
        site = f"hpc/{node}" if node else "hpc"
        plan = self.plans[1 if node else self.nodes]
        plan = plan.model_copy(
            update={"comparisons": [each.model_copy(update={"site": site}) for each in plan.comparisons]}
        )
        machine = {"cpu": "a made-up CPU", "cores": 96, "gpus": [{"name": GPU}] * self.devices}
        manifest = Manifest(evenbench="0", created="2026-01-01T00:00:00+00:00", plan=plan, machine=machine)
        run = StoredRun(Path("run", site), manifest, True, trials, {}, whole=Path("run"), cluster="hpc", node=node)
        run.data = {
            each.id: DataHashes(name=each.id, sha256={"torch": {"inputs": "seeded"}}) for each in plan.comparisons
        }
        return run

    def _row(self, run, comparison, node, times):
        site = Site(
            name=f"hpc/{node}" if node else "hpc",
            run="",
            created="",
            machine=run.manifest.machine,
            cluster="hpc",
            node=node,
        )
        result = Result(
            workload=comparison.use, contender="torch", site=site.name, params={}, comparison=comparison.id, status="ok"
        )
        row = ResultRow(
            result, site.name, site, run=run, round_times=RoundTimes(dict(enumerate(times.max(axis=1).tolist())))
        )
        if comparison.use in INDEPENDENT:
            row.trials = [_trial(comparison, "timing", 0, paces=_paces(times, True))]
            result.facts = {"independent_ranks": True}
        return row

    def _trials(self, comparison, times):
        """Return one site's trials, from its times by round and rank."""
        use = comparison.use
        if use == "links":
            return [_trial(comparison, "full", 0, diagnosis=Diagnosis(links=self.links()))]
        if use == "dcgm-diag":
            return [_trial(comparison, "full", 0, failure="dcgmi is not on the PATH", unavailable=True)]
        passed = [Finding(test="results", outcome="pass")]
        if use == "burn-in":
            diagnosis = Diagnosis(
                findings=passed, figures={"tflops_per_device": 650 * MATMUL_S / times.max(axis=1).mean()}
            )
            return [_trial(comparison, "full", 0, diagnosis=diagnosis, paces=_paces(times, True))]
        if use == "nccl-tests":
            rates = [{"bus_bytes_per_s": 470e9 * OTHER_S / seconds} for seconds in times.max(axis=1)]
            diagnoses = [Diagnosis(tool="nccl-tests 2.17.0", findings=passed, figures=rate) for rate in rates]
            return [_trial(comparison, "full", number, diagnosis=each) for number, each in enumerate(diagnoses)]
        job = workloads()[use].job(comparison.params, 0, Path())
        trials = [_trial(comparison, "full", 0, loop=_loop(job, times[0]))]
        for number in range(ROUNDS):
            paces = _paces(times[[number]], use in INDEPENDENT)
            trials.append(_trial(comparison, "timing", number, loop=_loop(job, times[number]), paces=paces))
        return trials

    def health(self, node):
        gpus, loads = [], []
        for device in range(self.devices):
            address = f"00000000:{0x18 + 0x20 * device:02X}:00.0"
            counts = dict.fromkeys(("corrected_errors", "uncorrected_errors", "remapped_rows", "pcie_replays"), 0)
            gpus.append(GpuState(address=address, name=GPU, serial=f"16500{node:06}{device:02}", nvlinks=18, **counts))
            link = {"pcie_generation": 5, "pcie_lanes": 16}
            loads.append(GpuLoad(address=address, hottest_c=64 + device, throttled_s={"power cap": 580}, **link))
        ports = [
            PortState(name=f"mlx5_{device}/1", is_active=True, gbit_per_s=400, drops=0, errors=0)
            for device in range(self.devices)
        ]
        state = NodeState(gpus=gpus, ports=ports)
        return Health(before=state, during=loads, after=state, saw_xids=True)


@cache
def _plan(nodes, devices):
    study = YAML(typ="safe").load(STUDY) | {"each_node": False, "sites": [{"name": "hpc"}], "params": {}}
    study["workloads"] = [{"name": entry} if isinstance(entry, str) else entry for entry in study["workloads"]]
    for entry in study["workloads"]:
        if entry["name"] in ("matmul", "burn-in"):
            entry["size"] = "full"
    plan = make_plan(Document(study, "accept-cluster", STUDY.parent), nodes)
    for comparison in plan.comparisons:
        (contender,) = comparison.contenders
        contender.device = "cuda"
        contender.skip = workloads()[comparison.use].reason_to_skip(contender, devices)
    return plan


def _trial(comparison, kind, number, **fields):
    facts = {
        "independent_ranks": comparison.use in INDEPENDENT,
        "accelerator": GPU,
        "precision": "bf16",
        "device": "cuda",
    }
    return Trial(
        id=f"{comparison.id}.{kind}-{number}",
        comparison=comparison.id,
        contender="torch",
        kind=kind,
        round=number,
        seed=number,
        started=f"2026-01-01T00:{int(comparison.id.partition('-')[0]):02}:{number:02}+00:00",
        wall_s=30 if kind == "full" else None,
        facts=facts,
        **fields,
    )


def _paces(times, is_independent):
    return [
        Pace(rank=rank, step_s=of_rank, own_s=of_rank if is_independent else [])
        for rank, of_rank in enumerate(times.T.tolist())
    ]


def _loop(job: SteppedJob, times):
    step_s = float(times.max())
    work = {key: getattr(job, key) for key in ("flops_per_step", "reduced_bytes", "bus_passes", "copied_bytes")}
    return Loop(
        ranks=len(times),
        steps=32,
        startup_s=10,
        warm_up=[Leg(steps=1, seconds=step_s, end_step=step) for step in (1, 2)],
        stretches=[Leg(steps=10, seconds=10 * step_s, end_step=step) for step in (12, 22, 32)],
        **work,
    )
