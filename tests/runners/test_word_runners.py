"""Every real implementation, on a small language in which analogies can be learnt in seconds."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from services.spark import spark_cluster
from support import SCRIPTS, by_name, run_study, save_kinship

from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.runners.word_examples import huffman_paths
from evenbench.util.progress import Progress

QUICK = ["gensim", "word2vec-c", "torch"]
OTHERS = ["gensim", "fasttext", "tensorflow", "dl4j"]


def assert_all_learn_from_the_same_tokens(run, tokens):
    for row in run.results:
        assert row["status"] == "ok", row["reason"]
        assert (row["work"]["vocabulary"], row["work"]["tokens"]) == (163, tokens), row["contender"]
        assert row["metrics"]["accuracy"]["value"] > 0.9, row["contender"]


def environment_of(name):
    return prepare_environment(Contender(name=name, use=name, device="cpu"), "word2vec", Progress())


def test_skip_gram_with_negative_sampling_is_the_same_work():
    run = run_study(*QUICK, workloads=[save_kinship()], device="cpu")
    assert_all_learn_from_the_same_tokens(run, 600_000)
    assert [row["check"]["status"] for row in run.results] == ["same"] * 3
    assert [row["notes"] for row in run.results] == [[], ["takes no seed"], []]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "objective"), [("skipgram", "ns"), ("cbow", "ns"), ("skipgram", "hs"), ("cbow", "hs")]
)
def test_every_implementation_learns_under_every_architecture_and_objective(architecture, objective):
    workload = save_kinship() | {"architecture": architecture, "objective": objective}
    run = run_study(*OTHERS, *QUICK[1:], workloads=[workload], device="cpu")
    assert_all_learn_from_the_same_tokens(run, 600_000)
    assert {(row["work"]["architecture"], row["work"]["objective"][0]) for row in run.results} == {
        (architecture, objective[0])
    }
    assert ("noise_exponent=0.5" in str(by_name(run.results)["fasttext"]["notes"])) == (objective == "ns")


@pytest.mark.parametrize("framework", ["torch", pytest.param("tensorflow", marks=pytest.mark.slow)])
def test_a_step_follows_the_gradient_of_the_summed_loss(framework):
    env = os.environ | {"PYTHONPATH": str(SCRIPTS.parents[1] / "src")}
    printed = subprocess.check_output([environment_of(framework).python, SCRIPTS / "word_step.py", framework], env=env)
    assert float(printed) < 1e-4


def test_huffman_codes_are_shortest_and_their_probabilities_add_up():
    paths, signs = huffman_paths(np.array([45, 16, 13, 12, 9, 5]))
    assert abs(signs).sum(axis=1).tolist() == [1, 3, 3, 3, 4, 4]
    scores = np.random.default_rng(0).normal(size=5)[paths]
    assert np.where(signs, 1 / (1 + np.exp(-signs * scores)), 1).prod(axis=1).sum() == pytest.approx(1)


def test_a_sweep_of_threads_gives_a_scaling_chart():
    run = run_study("gensim", workloads=[save_kinship(12_000) | {"quality_margin": 1}], threads=[1, 2])
    assert [len(row["facts"]["cores"]) for row in run.results] == [1, 2]
    assert "Scaling with threads" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("contender", "architecture"),
    [
        ("gensim", "dbow"),
        *(pytest.param(*pair, marks=pytest.mark.slow) for pair in (("gensim", "dm"), ("dl4j", "dbow"), ("dl4j", "dm"))),
    ],
)
def test_doc2vec_finds_each_passages_other_half(contender, architecture):
    random, words = np.random.default_rng(0), [a + b + c for a in "abcdefghij" for b in "abcdefghij" for c in "abcde"]
    Path("topics.txt").write_text(" ".join(" ".join(random.choice(random.choice(words, 8), 100)) for _ in range(200)))
    workload = {"name": "doc2vec", "corpus": "topics.txt", "document_tokens": 50, "architecture": architecture}
    # DL4J's DBOW repeats its noise words through a document, and learns little from them.
    workload["objective"] = "hierarchical" if (contender, architecture) == ("dl4j", "dbow") else "negative"
    (row,) = run_study(contender, workloads=[workload | {"epochs": 20, "sample": 0, "min_count": 1}]).results
    assert row["status"] == "ok", row["reason"]
    assert (row["work"]["tokens"], row["notes"]) == (400_000, [])
    assert row["metrics"]["accuracy"]["value"] > 0.8


@pytest.fixture
def spark_master(tmp_path):
    with spark_cluster("spark", tmp_path) as (url, _):
        yield url


@pytest.mark.slow
def test_spark_trains_here_and_on_a_cluster_whose_local_executors_count_in_its_memory(spark_master):
    options = {"master": spark_master, "conf": {"spark.executor.memory": "512m"}}
    workload = save_kinship() | {"sample": 1e-5}
    run = run_study("spark", {"name": "cluster", "use": "spark", "options": options}, workloads=[workload])
    assert_all_learn_from_the_same_tokens(run, 600_000)
    here, cluster = run.results
    assert (
        here["notes"]
        == cluster["notes"]
        == ["ran with objective=hierarchical (asked: negative), sample=0 (asked: 1e-05)"]
    )
    assert "objective=hierarchical" in (run.path / "report.html").read_text()
    assert (cluster["facts"]["executors"], cluster["facts"]["partitions"]) == (2, 2)
    memory = [row["metrics"]["peak_memory_bytes"]["value"] for row in run.results]
    assert memory[0] > 300e6
    assert memory[1] > memory[0] + 2 * 150e6
