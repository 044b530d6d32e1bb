"""The Helm chart, rendered by real Helm, gives the same objects as the plain manifests."""

import json
from pathlib import Path

import pytest
from recipes.launching import EVERY_RECIPE, placed
from ruamel.yaml import YAML
from services import sh
from services.kubernetes import helm
from support import AWKWARD

from evenbench.recipes.chart import chart
from evenbench.recipes.placement import Choices, place
from evenbench.recipes.rendering import next_step, plain_manifests
from evenbench.util.files import write_atomically

#: `helm template` leaves the notes out, unless an object includes them.
NOTES = 'kind: Notes\napiVersion: v1\ntext: {{ include (print .Template.BasePath "/NOTES.txt") . | toJson }}\n'
TEXT = f"{AWKWARD} {{{{ fail }}}} $(NNODES) <no value>"
LINES = f"{TEXT}\n---\nkind: no\n\n"


def objects_in(text):
    """Read as Kubernetes reads them, for which a bare `no` is false."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    return list(yaml.load_all(text))


def assert_same(charted, expected, release="mine", values=None):
    """Assert that the chart of one placement, given `values`, is the other placement's manifests and next step."""
    for path, text in (chart(charted, "chart") | {"templates/zz.yaml": NOTES}).items():
        write_atomically(Path("chart", path), text)
    Path("values.yaml").write_text(json.dumps(values or {}))
    rendered = objects_in(sh(helm(), "template", release, "chart", "--values=values.yaml"))
    assert [item for item in rendered if item["kind"] != "Notes"] == objects_in(plain_manifests(expected, release))
    assert [item["text"] for item in rendered if item["kind"] == "Notes"] == [next_step(expected, release) + "\n"]


@pytest.mark.parametrize("name", EVERY_RECIPE)
def test_each_built_in_recipe(name):
    assert_same(placed(name), placed(name))


@pytest.mark.parametrize("jobset", [False, True])
def test_every_key_of_a_site_arrives_and_text_stays_text(jobset, monkeypatch):
    site = {
        "name": "k8s",
        "kind": "kubernetes",
        "jobset": jobset,
        "namespace": "no",
        "node": "n1",
        "cpus": 4,
        "memory": "64GB",
        "gpus": 2,
        "time": "30d",
        "env": {"NOTE": LINES},
        "setup": f"echo '{TEXT}'",
        "service_account": "1:30",
        "pull_secrets": ["on"],
        "node_selector": {"spot": "no", "{{ fail }}": TEXT},
        "tolerations": [{"operator": "Exists", "tolerationSeconds": 10**7}],
        "volumes": [{"mount": "/data", "claim": "1e3", "read_only": True}],
        "pod": {
            "metadata": {"labels": {"team": "y", "evenbench/launch": "other"}, "annotations": {"note": LINES}},
            "spec": {"subdomain": "other", "hostIPC": False, "containers": [{"name": "sidecar", "image": "a"}]},
            "container": {"image": "fixed:1", "env": [{"name": "MORE", "value": TEXT}]},
        },
    }
    Path("config.yaml").write_text(json.dumps({"sites": [site]}))
    monkeypatch.setenv("EVENBENCH_CONFIG", "config.yaml")
    Path("say.sh").write_text("echo {{ fail }}\n---\n")
    recipe = {"base": "tiny-pretrain-resilient", "launch": "say.sh", "settings": {"a": LINES, "peak_tflops": TEXT}}
    Path("mine.yaml").write_text(json.dumps(recipe))
    placement = place("mine.yaml", Choices("k8s", bucket="gs://123"), "kubernetes")
    assert_same(placement, placement, release="no")


@pytest.mark.parametrize(("queue", "new_queue"), [(None, "no"), ("q", None)])
def test_a_value_does_what_its_flag_does(queue, new_queue):
    name = "llama-3.1-70b-nemo-a3-mega-checkpoints"
    charted = place(name, Choices(bucket="gs://first", queue=queue), "kubernetes")
    choices = Choices(nodes=16, bucket="gs://second", queue=new_queue, image="a:1", settings=["batch_size=512"])
    values = {"nodes": 16, "bucket": "second", "queue": new_queue, "image": "a:1", "settings": {"batch_size": 512}}
    assert_same(charted, place(name, choices, "kubernetes"), values=values)
