"""The acceptance of simulated clusters: slow nodes, bad links, health, and whose fault a failure is."""

import itertools
from collections import Counter

import pytest
from simulated_cluster import Cluster, Noise

from evenbench.analysis.gates.acceptance import acceptance_of
from evenbench.analysis.gates.health import judge_health
from evenbench.analysis.stats import fleet
from evenbench.records.diagnoses import Links
from evenbench.records.launches import NO_GPU_FOUND
from evenbench.report.html import page
from evenbench.runners.torch.hardware_pairs import quiet_rounds, round_robin, sweep
from evenbench.shapes import analyse, report_of

CALM = Noise(device=0.005, node=0.002, round=0.003, hiccups=0)


def small_cluster(**faults):
    """Return four nodes' runs, and then their joint one, with only a product, a sum and the links."""
    runs = Cluster(4, noise=CALM, **faults).runs()
    for run in runs:
        plan = run.manifest.plan
        kept = ("2-matmul", "7-all-reduce", "10-links")
        plan.comparisons = [comparison for comparison in plan.comparisons if comparison.id in kept]
    return runs


def test_a_fleet_names_a_slow_node_a_slow_gpu_and_a_bad_link_and_nothing_else():
    faults = {"slow_nodes": {1: 0.05}, "slow_devices": {(2, 5): 0.08}, "bad_links": {(3, 6): 0.5}}
    found = acceptance_of(Cluster(24, noise=CALM, **faults).rankings(), [])
    assert (found.slow_nodes, found.bad_links, found.unknown_nodes) == (["n1", "n2"], ["n3 (device 6)"], [])
    assert any("held up by device 5" in str(each.reason) for each in found.judgements if each.site == "hpc/n2")


@pytest.mark.slow
def test_among_512_nodes_one_that_is_5_percent_slow_is_named():
    found = acceptance_of(Cluster(512, slow_nodes={77: 0.05}, bad_links={(300, 2): 0.5}).rankings(), [])
    assert (found.slow_nodes, found.bad_links) == (["n77"], ["n300 (device 2)"])


def test_a_fleet_that_differs_widely_names_nobody_for_what_a_tight_one_would():
    def is_named(step):
        rest = [[1 + step * (number % 5 - 2)] * 3 for number in range(40)]
        return fleet.speedups([[1.06] * 3, *rest], 0.999)[0].high < 1

    assert is_named(0.003) and not is_named(0.03)


def test_disturbed_rounds_name_no_node():
    rest = [[1 + number / 4000] * 5 for number in range(40)]
    once, twice, *_ = fleet.speedups([[1, 1, 1, 1, 1.5], [1, 1, 1, 1.4, 1.5], *rest], 0.999)
    assert once.value == pytest.approx(1, abs=0.01) and twice.high > 1


def test_a_sound_cluster_passes_and_shows_each_workload_only_where_it_belongs():
    analysis = analyse(small_cluster())
    assert analysis.acceptance.outcome == "pass" and not analysis.acceptance.not_checked
    assert [row.result.site for row in analysis.rows if row.result.workload == "links"] == ["hpc"]


@pytest.mark.parametrize(("node_fault", "outcome"), [(False, "unknown"), (True, "fail")])
def test_a_job_that_never_ran_counts_only_against_a_node_that_is_at_fault(node_fault, outcome):
    runs = small_cluster()
    runs[1].trials, runs[1].trouble, runs[1].node_fault, runs[1].complete = [], "<b>no</b>", node_fault, False
    analysis = analyse(runs)
    found = analysis.acceptance
    assert found.outcome == outcome
    assert (found.failed_nodes, found.unknown_nodes) == ((["n1"], []) if node_fault else ([], ["n1"]))
    html = page(report_of(analysis), template="acceptance.html")
    assert html.count("&lt;b&gt;no") == 1 and "1650000000201" in html


@pytest.mark.parametrize(
    ("kind", "nodes", "failed"), [("full", [2], ["n2"]), ("setup", [2], []), ("full", [0, 1, 2, 3], [])]
)
def test_a_failed_trial_fails_its_node_unless_it_is_an_install_or_fails_everywhere(kind, nodes, failed):
    runs = small_cluster()
    for node in nodes:
        trial = next(trial for trial in runs[node].trials if trial.comparison == "2-matmul")
        trial.kind, trial.failure = kind, "exited with status 1"
    found = analyse(runs).acceptance
    assert (found.outcome, found.failed_nodes) == ("fail" if failed else "unknown", failed)


@pytest.mark.parametrize(("is_last", "outcome"), [(True, "unknown"), (False, "fail")])
def test_only_the_trial_that_a_time_limit_cut_off_is_excused(is_last, outcome):
    runs = small_cluster()
    run = runs[1]
    run.trials = [trial for trial in run.trials if trial.comparison == "2-matmul"]
    run.trials[-1 if is_last else 1].failure = "crashed with SIGTERM"
    run.trouble, run.complete = "it reached its time limit", False
    assert analyse(runs).acceptance.outcome == outcome


@pytest.mark.parametrize(
    ("transport", "env", "outcome"),
    [("IB", {}, "fail"), ("Socket", {}, "unknown"), ("Socket", {"NCCL_NET": "Socket"}, "fail")],
)
def test_a_job_that_fell_back_to_sockets_is_not_held_against_the_fabric(transport, env, outcome):
    runs = small_cluster(bad_links={(1, 0): 0.3})
    joint = runs[-1]
    for comparison in joint.manifest.plan.comparisons:
        comparison.contenders = [comparison.contenders[0].model_copy(update={"env": env})]
    for trial in joint.trials:
        trial.facts["nccl_transport"] = transport
        if trial.loop and trial.loop.reduced_bytes:
            trial.loop.reduced_bytes //= 100
    found = analyse(runs).acceptance
    on_the_fabric = [each for each in found.judgements if each.site == "hpc"]
    assert [each.outcome for each in on_the_fabric] == [outcome, outcome]
    assert found.bad_links == (["n1 (device 0)"] if outcome == "fail" else [])
    assert all(("RDMA" in str(each.reason)) == (outcome == "unknown") for each in on_the_fabric)


@pytest.mark.parametrize(
    ("nodes", "rate_of", "bad_links"),
    [
        (3, lambda pair, device, crowd: 1 if 2 in pair else 9, ["n2 (device 0)", "n2 (device 1)"]),
        (8, lambda pair, device, crowd: 4 if (pair, device) == ((2, 5), 1) else 9, ["n2 to n5 (device 1)"]),
        (8, lambda pair, device, crowd: 4 if device else 9, ["the rail of device 1"]),
        (8, lambda pair, device, crowd: 4 if crowd > 1 and sum(pair) % 3 == 0 else 9, []),
        (
            8,
            lambda pair, device, crowd: 0 if crowd > 1 and (pair, device) == ((0, 1), 0) else 9,
            ["n0 to n1 (device 0)"],
        ),
    ],
    ids=["a node", "a path", "a rail", "only congestion", "wrong data once"],
)
def test_pairs_tell_what_is_bad(nodes, rate_of, bad_links):
    def measure(pairs):
        return [[1e9 * rate_of(pair, device, len(pairs)) for device in range(2)] for pair in pairs]

    ranking = Cluster(4, devices=2).rankings()[-1]
    hosts = [f"n{number}" for number in range(nodes)]
    ranking.rows[0].diagnoses[0].links = Links(hosts=hosts, **sweep(nodes, 16, 0, measure))
    assert acceptance_of([ranking], []).bad_links == bad_links


def test_pairs_are_tried_again_for_as_long_as_they_crowd_each_other():
    tries = Counter()

    def measure(pairs):
        tries.update(pairs)
        return [[4.0 if sum(pair) % 2 and tries[pair] < 6 else 9.0] for pair in pairs]

    assert sweep(24, 16, 0, measure)["bytes_per_s"] == [[9.0]] * 12 * 16


@pytest.mark.parametrize("nodes", [2, 5, 12])
def test_all_meet_all_and_no_node_has_two_partners_at_once(nodes):
    rounds = round_robin(nodes, 100, seed=1)
    pairs = sorted(pair for of_round in rounds for pair in of_round)
    assert pairs == list(itertools.combinations(range(nodes), 2))
    for of_round in rounds + quiet_rounds(pairs):
        assert len({node for pair in of_round for node in pair}) == 2 * len(of_round)
    assert sorted(pair for of_round in quiet_rounds(pairs) for pair in of_round) == pairs


def change(part, **fields):
    def apply(health):
        for item in part(health):
            for name, value in fields.items():
                setattr(item, name, value)

    return apply


def later_gpu(health):
    return health.after.gpus[:1]


def load(health):
    return health.during[:1]


def port(health):
    return [health.before.ports[1], health.after.ports[1]]


@pytest.mark.parametrize(
    ("apply", "outcome", "words"),
    [
        (change(later_gpu, uncorrected_errors=1), "fail", "serial 1650000000000) has uncorrectable ECC"),
        (change(later_gpu, corrected_errors=3), "pass", "corrected ECC errors in this run: 3"),
        (change(later_gpu, awaits_reset=True), "fail", "until it is reset"),
        (change(later_gpu, has_failed_remapping=True), "fail", "could not remap"),
        (change(later_gpu, nvlinks=16), "fail", "lost 2 of its 18 NVLinks"),
        (lambda health: health.after.gpus.pop(), "fail", "no longer answers"),
        (change(load, xids=[79]), "fail", "Xid 79"),
        (change(load, xids=[31]), "pass", "a program can cause"),
        (change(load, throttled_s={"heat": 40, "power cap": 500}), "fail", "40 s: heat"),
        (change(load, pcie_lanes=8), "fail", "PCIe lanes: 8, where most have 16"),
        (change(port, gbit_per_s=200), "fail", "mlx5_1/1 has 200 Gb/s"),
        (change(port, is_active=False), "fail", "mlx5_1/1 is down"),
        (change(lambda health: health.after.ports[:1], drops=1), "fail", "mlx5_0/1 went down"),
    ],
)
def test_health_is_judged_by_a_nodes_counters_and_by_the_other_nodes(apply, outcome, words):
    by_site = {f"n{node}": Cluster(4, devices=2).health(node) for node in range(3)}
    odd = by_site["n0"]
    odd.after = odd.after.model_copy(deep=True)
    apply(odd)
    first, *others = judge_health({site: [health] for site, health in by_site.items()})
    assert first.outcome == outcome and words in first.reason
    assert [(each.outcome, each.reason) for each in others] == [("pass", None)] * 2


def test_a_port_that_no_node_has_cabled_fails_none():
    by_site = {f"n{node}": [Cluster(4, devices=2).health(node)] for node in range(3)}
    for (health,) in by_site.values():
        change(port, is_active=False)(health)
    assert {judgement.outcome for judgement in judge_health(by_site)} == {"pass"}


@pytest.mark.parametrize("is_known_by", ["the launch", "the sweep"])
def test_a_node_that_the_joint_job_left_out_does_not_pass(is_known_by):
    runs = small_cluster()
    joint = runs[-1]
    if is_known_by == "the launch":
        joint.left_out = ["n3"]
    else:
        (swept,) = [trial.diagnosis for trial in joint.trials if trial.comparison == "10-links"]
        swept.links = Cluster(3, noise=CALM).links()
    analysis = analyse(runs)
    assert (analysis.acceptance.outcome, analysis.acceptance.unknown_nodes) == ("unknown", ["n3"])
    assert "its links were not tested" in page(report_of(analysis), template="acceptance.html")


@pytest.mark.parametrize(("without", "failed"), [([0, 1, 2], ["n3"]), ([0, 1], ["n0", "n1", "n3"])])
def test_gpus_that_no_node_finds_are_held_against_none(without, failed):
    runs = small_cluster()[:4]
    for node, trouble in (dict.fromkeys(without, NO_GPU_FOUND) | {3: "the node n3 is down"}).items():
        runs[node].trials, runs[node].trouble, runs[node].node_fault, runs[node].complete = [], trouble, True, False
    assert analyse(runs).acceptance.failed_nodes == failed


@pytest.mark.parametrize(
    ("first", "later", "unhealthy"), [(slice(4), slice(4, 8), []), (slice(4), slice(3), ["n0"])], ids=["other", "fewer"]
)
def test_gpus_are_held_only_against_their_own_readings(first, later, unhealthy):
    runs = small_cluster()
    for trial in runs[0].trials:
        if trial.health:
            trial.health.before.gpus = trial.health.before.gpus[first if trial.comparison == "2-matmul" else later]
    assert analyse(runs).acceptance.unhealthy_nodes == unhealthy


@pytest.mark.parametrize("racks", [2, 3, 8])
@pytest.mark.parametrize(
    ("gpu", "adapter", "nvlink", "outcome", "bad_links"),
    [
        ("NVIDIA GB200", 1, 1, "pass", []),
        ("NVIDIA GB200", 0.5, 1, "fail", ["n5 (device 1)"]),
        ("NVIDIA GB200", 1, 0.05, "fail", ["n5 (device 1)"]),
        ("NVIDIA H100", 1, 1, "unknown", []),
    ],
)
def test_pairs_between_racks_are_not_held_against_nvlink(racks, gpu, adapter, nvlink, outcome, bad_links):
    def rate_of(pair, device):
        rate, share = (400e9, nvlink) if pair[0] // 18 == pair[1] // 18 else (45e9, adapter)
        return rate * share if 5 in pair and device == 1 else rate

    def measure(pairs):
        return [[rate_of(pair, device) for device in range(2)] for pair in pairs]

    ranking = Cluster(4, devices=2).rankings()[-1]
    (row,) = ranking.rows
    row.site.machine = {"gpus": [{"name": gpu}]}
    hosts = [f"n{number}" for number in range(18 * racks)]
    row.diagnoses[0].links = Links(hosts=hosts, **sweep(len(hosts), 16, 0, measure))
    found = acceptance_of([ranking], [])
    assert (found.outcome, found.bad_links) == (outcome, bad_links)
