"""Sites as studies and configs declare them, and what their schedulers would be given."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from ruamel.yaml import YAML
from support import AWKWARD, ROOT, text_of, write_study

from evenbench.errors import InputError
from evenbench.pipeline.local_run import manifest_for
from evenbench.records.launches import RemoteRunSpec, lock_key
from evenbench.remote.main import main, opened, read_spec
from evenbench.remote.sites.bundle import bundle_for
from evenbench.remote.sites.export import stored_site
from evenbench.remote.sites.job import Node
from evenbench.remote.sites.offers import offers
from evenbench.remote.sites.spending import cap_usd
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for

TRUE = {"command": "true"}
CLOUD = {"name": "cloud", "kind": "skypilot", "cloud": "aws", "instance": "g5.xlarge"}


def plan(*sites, chosen=(), contenders=(TRUE,), **keys):
    return make_plan(
        document_for(Request({"contenders": list(contenders), "sites": list(sites), **keys}, sites=chosen))
    )


def read_yaml_1_1(text):
    return YAML(typ="safe", pure=True).load("%YAML 1.1\n---\n" + text)


@pytest.fixture
def config(monkeypatch):
    monkeypatch.setenv("EVENBENCH_CONFIG", "config.yaml")
    return Path("config.yaml")


def test_sites_come_from_the_study_or_the_config(config):
    config.write_bytes(
        "sites:\r\n- {name: lab, host: me@lab, price: 2}\r\n- {name: hpc, Kind: Slurm}\r\n".encode("utf-8-sig")
    )
    mixed = plan("hpc", {"name": "lab", "price": 3}, "local")
    assert [(site["kind"], site.get("host")) for site in mixed.sites] == [
        ("slurm", None),
        ("ssh", "me@lab"),
        ("local", None),
    ]
    assert mixed.prices["lab"].usd_per_hour == 3
    assert [site["name"] for site in plan("hpc", chosen=["lab"]).sites] == ["lab"]
    assert plan("hpc", chosen=["local"]).sites == []


def test_a_mistake_in_the_config_is_shown_there(config):
    config.write_text("sites:\n  - name: hpc\n    kind: slurm\n    partiton: gpu\n")
    with pytest.raises(InputError, match=r"config.yaml:4: .*Did you mean 'partition'"):
        plan(chosen=["hpc"])


@pytest.mark.parametrize(
    ("sites", "words"),
    [
        (["moon"], "unknown site 'moon'"),
        ([{"kind": "pbs"}], "unknown kind"),
        ([{"host": "-oProxyCommand=id"}], "begin with a dash"),
        ([{"kind": "slurm", "partition": "a\n#SBATCH --x"}], "on one line"),
        ([{"kind": "slurm", "options": ["rm x"]}], "--name=value"),
        ([{"name": "a b", "host": "a"}, {"name": "A-b", "host": "b"}], "two sites"),
        ([{"kind": "kubernetes", "volumes": [{"claim": "x"}]}], "needs a `mount`"),
        ([{"kind": "skypilot", "cloud": "aws"}], "'instance' is missing"),
        ([{"host": "a", "setup": "export HF_TOKEN=abc12345"}], "holds a secret"),
        ([{"kind": "slurm", "options": ["--job-name=x"]}], "lose track"),
        ([{"host": "a", "secrets": ["hf_abc"]}], "never the key"),
    ],
)
def test_a_bad_site_is_refused_with_the_cause(sites, words):
    with pytest.raises(InputError, match=words):
        plan(*sites)


def test_what_only_the_site_has_is_left_for_it_to_check():
    remote = {"contenders": [{"use": "gensim", "python": "/opt/conda/bin/python"}]}
    remote["workloads"] = [{"name": "word2vec", "corpus": "/scratch/absent.txt"}]
    assert plan({"host": "lab"}, **remote).comparisons[0].params["corpus"] == "/scratch/absent.txt"
    with pytest.raises(InputError):
        plan(**remote)


def test_a_dry_run_prints_each_script_with_values_as_text_and_no_secret(cli, monkeypatch):
    token = "hf_" + "a1" * 20
    monkeypatch.setenv("HF_TOKEN", token)
    common = {"secrets": ["HF_TOKEN"], "env": {"API_KEY": "typed-secret-1"}, "python": AWKWARD}
    sites = [
        {"name": "box", "host": "box", **common},
        {"name": "hpc", "kind": "slurm", "account": AWKWARD, "nodes": 2, "gpus": "a100:4", "time": "90m", **common},
        {"name": "k8s", "kind": "kubernetes", "node_selector": {"spot": "no", "a": AWKWARD}, "queue": "q", **common},
        CLOUD | {"nodes": 2, "spot": True} | common,
    ]
    done = cli("run", write_study(TRUE, sites=sites), "--dry-run", "--json")
    assert token not in done.stdout
    assert "typed-secret-1" not in done.stdout
    scripts = json.loads(done.stdout)["scripts"]
    assert shlex.split(shlex.split(scripts["box"].partition("\n")[0])[-1])[0] == AWKWARD
    options = {shlex.split(line)[1] for line in scripts["hpc"].splitlines() if line.startswith("#SBATCH")}
    assert {f"--account={AWKWARD}", "--gres=gpu:a100:4", "--time=90", "--nodes=2"} <= options
    job = read_yaml_1_1(scripts["k8s"])
    task = read_yaml_1_1(scripts["cloud"])
    pod = job["spec"]["template"]["spec"]
    assert pod["nodeSelector"] == {"spot": "no", "a": AWKWARD}
    assert pod["containers"][0]["command"][0] == AWKWARD.replace("$", "$$")
    assert (job["spec"]["suspend"], job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"]) == (True, "q")
    assert shlex.split(task["run"])[0] == AWKWARD
    assert task["resources"]["infra"] == "aws/us-east-2"
    # A spot machine can't be stopped, so it stays busy until its records are collected.
    assert (task["resources"]["autostop"]["down"], shlex.split(task["run"])[-1]) == (True, "stay")
    assert "#SBATCH" in cli("run", "study.yaml", "--dry-run").stdout
    assert text_of(".") == Path("study.yaml").read_text()


def test_the_providers_study_has_a_price_and_a_launch_for_each(cli):
    document = cli.json("run", ROOT / "studies/providers.yaml", "--dry-run")
    scripts = document["scripts"]
    prices = document["plan"]["prices"]
    assert list(scripts) == list(prices) == ["aws", "gcp", "ibm", "hetzner"]
    for name in ("aws", "gcp", "ibm"):
        resources = YAML(typ="safe").load(scripts[name])["resources"]
        cloud, region = resources["infra"].split("/")
        assert prices[name]["offer"] == f"{cloud}/{resources['instance_type']}/{region}", "what is priced is rented"
    assert scripts["hetzner"].startswith("ssh ") and prices["hetzner"]["billing"]["increment_s"] == 3600
    assert not list(Path().iterdir())


def test_nothing_is_rented_without_consent(cli):
    said = cli("run", write_study(TRUE, sites=[CLOUD | {"nodes": 2, "max_usd": 7}]), status=2).stderr
    assert all(words in said for words in ("2 × aws g5.xlarge in us-east-2", "$2.012 an hour", "at most $7", "--yes"))
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ({"kind": "slurm", "nodes": 32, "gpus": "h100:8", "time": "2h"}, "256 GPUs on 32 nodes, for at most 512 GPU-h"),
        ({"kind": "kubernetes", "nodes": 2, "gpus": 8}, "8 GPU-hours if it uses its budget"),
        ({"kind": "kubernetes", "gpus": 1, "time": "2h", "price": 3}, "2 GPU-hours ($6"),
        ({"host": "box", "price": 90}, "($45"),
        (CLOUD | {"instance": "p5.48xlarge", "nodes": 2, "max_usd": 220.16}, "32 GPU-hours"),
        ({"kind": "slurm", "gpus": 8, "time": "1h"}, None),
        ({"host": "box", "price": 0.26}, None),
    ],
)
def test_a_paid_or_large_launch_shows_its_gpu_hours(site, words):
    shown = offers(plan(site))
    assert words in shown[0] if words else not shown


def test_a_workloads_duration_counts_and_must_fit_the_limit():
    def burning(site):
        return plan(site, contenders=["torch"], workloads=[{"name": "burn-in", "duration": "8h"}], rounds=5)

    assert "68 GPU-hours" in offers(burning({"kind": "slurm", "gpus": 8}))[0]
    rented = burning(CLOUD | {"price": 1})
    assert 10 < cap_usd(rented, stored_site(rented.sites[0])) < 11
    for key, site in {"time": {"kind": "slurm", "time": "8h"}, "max_usd": CLOUD | {"price": 1, "max_usd": 8}}.items():
        with pytest.raises(InputError, match=f"Raise `{key}`"):
            offers(burning(site))


@pytest.mark.parametrize(("gpus", "words"), [(8, "32 GPUs on 4 nodes"), (0, None)])
def test_the_gpus_of_whole_nodes_count(gpus, words, monkeypatch):
    monkeypatch.setattr("evenbench.remote.sites.offers.nodes_of", lambda _: [Node("n1", gpus)])
    shown = offers(plan({"kind": "slurm", "nodes": 4}))
    assert words in shown[0] if words else not shown


def test_a_large_launch_is_refused_where_nobody_can_be_asked(cli):
    said = cli("run", write_study(TRUE, sites=[{"kind": "slurm", "nodes": 4, "gpus": 8}]), status=2).stderr
    assert "16 GPU-hours" in said and "--yes" in said
    assert not Path("runs").exists()


def test_a_local_run_has_a_status(cli):
    cli("run", write_study(TRUE, rounds=1), "--out", "run")
    assert cli.json("status", "run")["sites"][0]["state"] == "done"
    Path("run/results.json").unlink()
    assert "resume" in cli("cancel", "run").stdout


def test_the_lock_that_sites_install_is_the_one_that_is_tested():
    def pins(path):
        return {line.split()[0] for line in (ROOT / path).read_text().splitlines() if line[:1].isalnum()}

    shipped = pins("src/evenbench/remote/sites/harness.txt")
    assert shipped <= pins("requirements-dev.txt")
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {Requirement(line).name.replace(".", "-") for line in needed} <= {pin.partition("==")[0] for pin in shipped}


def unpack_bundle(planned, folder, **changes):
    manifest = manifest_for(planned)
    bundle = bundle_for(manifest, folder, stored_site(manifest.plan.sites[0] | changes), "job", {})
    for name, content in bundle.files().items():
        if Path(name).parent == Path("job") and isinstance(content, bytes):
            (folder / Path(name).name).write_bytes(content)
    return bundle


def test_a_sites_secrets_are_not_among_the_variables_for_images(tmp_path):
    site = {"host": "lab", "secrets": ["HF_TOKEN"], "env": {"API_KEY": "typed-secret-1", "NOTE": "plain"}}
    assert unpack_bundle(plan(site), tmp_path).agent_config["variables"] == ["NOTE"]


@pytest.mark.parametrize(("is_amd", "words"), [(False, "node-fault"), (True, "torch would run on the CPU")])
def test_gpus_that_nvml_does_not_list_are_no_fault_and_the_cpu_is_not_tested_instead(
    is_amd, words, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("evenbench.system.machine.devices", lambda: ["cpu"])
    monkeypatch.setattr("evenbench.system.machine.has_unlisted_gpu", lambda: is_amd)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    planned = plan({"kind": "kubernetes", "gpus": 8}, contenders=["torch"], workloads=["matmul"])
    unpack_bundle(planned, tmp_path, cluster="k8s", node="n1")
    with pytest.raises(SystemExit):
        main("run", str(tmp_path), "0", "")
    said = capsys.readouterr().out
    assert words in said and ("node-fault" in said) != is_amd


def test_a_site_reads_the_run_that_its_bundle_holds(tmp_path):
    unpack_bundle(plan({"name": "cluster", "kind": "kubernetes"}), tmp_path)
    spec = read_spec(tmp_path)
    assert (spec.site, spec.manifest.plan.study["contenders"][0]["command"]) == ("cluster", "true")


def test_a_site_that_adds_a_pin_for_its_driver_locks_for_itself(home):
    asked = {"name": "a", "command": "true", "device": "cpu", "packages": ["six"]}
    sent = manifest_for(plan({"host": "lab"}, contenders=[asked]))
    family = sent.plan.comparisons[0].family
    locks = {lock_key("a", family, "cpu"): "six==1"}
    spec = RemoteRunSpec(manifest=sent, site="lab", nodes=1, in_place=False, device="cpu", locks=locks)
    for name, packages in {"same": ["six"], "pinned": ["six", "torch==2.10.0"]}.items():
        here = manifest_for(plan(contenders=[asked | {"packages": packages}]))
        assert opened(spec, here, Path(), Path(name)).lock_file("a", family).exists() == (name == "same")
