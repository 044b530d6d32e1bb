"""What is typed in a study is what runs: text keeps its spelling, and a value with no effect is refused."""

import json
from pathlib import Path

import pytest

from evenbench.errors import InputError
from evenbench.study.document import Document
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for

SPELLINGS = ["3.10", "1e3", "010", "0x1F", "1_000", "+1", ".5", "1e999", "no", "True", "2024-05-10", "12:30", "9" * 40]
SERVER = "{url: 'http://127.0.0.1:9/v1'}"


def plan_of(text, *settings, contenders=()):
    Path("study.yaml").write_text(text)
    return make_plan(document_for(Request("study.yaml", contenders=contenders, settings=settings)))


def as_a_site_plans(plan):
    study = json.loads(plan.model_dump_json())["study"] | {"sites": [{"name": "far"}]}
    return make_plan(Document(study, plan.name, Path.cwd()))


def study(workload, contenders, more=""):
    return f"workloads: [{workload}]\ncontenders: [{contenders}]\n{more}"


@pytest.mark.parametrize("typed", SPELLINGS)
def test_text_keeps_its_spelling_here_and_on_a_site(typed):
    contender = f"{{name: {typed}, command: echo, env: {{V: {typed}, {typed}: key}}}}"
    site = f"{{name: far, kind: ssh, env: {{V: {typed}}}}}"
    plan = plan_of(f"name: {typed}\ncontenders: [{contender}]\nsites: [{site}]")
    assert plan.sites[0]["env"] == {"V": typed}
    for planned in (plan, as_a_site_plans(plan)):
        (found,) = planned.comparisons[0].contenders
        assert (planned.name, found.name, found.env) == (typed, typed, {"V": typed, typed: "key"})


def test_sweeps_settings_and_options_keep_their_text():
    servers = "{name: s, url: 'http://127.0.0.1:9', served_as: [3.1, 3.10]}, {use: llama.cpp, options: {args: [1.10]}}"
    plan = plan_of(study("{name: llm-serve, model: 4.10}", servers, "sites: [{name: far, kind: ssh}]"))
    for planned in (plan, as_a_site_plans(plan)):
        first, second, third = planned.comparisons[0].contenders
        assert (first.name, second.name, second.served_as) == ("s[served_as=3.1]", "s[served_as=3.10]", "3.10")
        assert (third.params["model"], third.options["args"]) == ("4.10", ["1.10"])


def test_set_keeps_text():
    settings = ["model=3.10", "s.env={V: 1e3}", "s.tag=run #2"]
    (contender,) = plan_of(study("llm-serve", "{name: s, command: serve}"), *settings).comparisons[0].contenders
    assert (contender.params["model"], contender.env, contender.params["tag"]) == ("3.10", {"V": "1e3"}, "run #2")


def test_numbers_stay_numbers_here_and_on_a_site():
    net = "{name: mnist-mlp, lr: 1e-3, epochs: 010, samples: 1e3, layers: [{dropout: 0.50}, {dense: 10}]}"
    more = "params: {scale: 0.10, on: True, id: 007}\nprice: 5e-1\nsites: [{name: far, kind: ssh}]"
    plan = plan_of(study(net, "{command: train}", more))
    assert plan.prices["far"].usd_per_hour == 0.5
    for planned in (plan, as_a_site_plans(plan)):
        params = planned.comparisons[0].params
        found = [params[key] for key in ("lr", "epochs", "samples", "scale", "on", "id")]
        assert (found, params["layers"][0]) == ([0.001, 10, 1000, 0.1, True, "007"], {"dropout": 0.5})


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ("{batch: 1,024}", "a comma ends a value, so '1,024' reads as '1' and a key '024'"),
        ("{batch: 1,024,000, lr: 1}", "'1,024'"),
        ("{lr: 0,5}", "'0,5'"),
        ("{say: hello, world}", "'hello, world'"),
        ("{lr:0.1}", "'lr:0.1' has no value"),
        ("{batch: [1,024]}", "'1,024' reads as two"),
        ("{batch: [512, 1,536]}", "'1,536' reads as two"),
        ("{lr: [0,1, 0,5]}", "'0,1' reads as two"),
    ],
)
def test_a_comma_inside_a_value_is_refused_with_the_cause(params, words):
    with pytest.raises(InputError, match=f"study.yaml:2: .*{words}"):
        plan_of(f"contenders: [{{command: echo}}]\nparams: {params}")
    with pytest.raises(InputError, match=words):
        plan_of("contenders: [{name: a, command: echo}]", f"a.params={params}")


@pytest.mark.parametrize(
    ("params", "values"),
    [("{n: [50,100,200]}", [50, 100, 200]), ("{n: [0,1,0.5]}", [0, 1, 0.5]), ("{a: 1,n: '1,024', b: }", ["1,024"])],
)
def test_commas_that_separate_still_do(params, values):
    plan = plan_of(f"contenders: [{{command: echo}}]\nparams: {params}")
    assert [comparison.params["n"] for comparison in plan.comparisons] == values


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (study("{name: mnist-mlp, beta2: 0.9}", "torch, jax"), r":1: workloads\[0\].beta2: .*`optimizer` is sgd"),
        (study("{name: lstm, nesterov: true}", "torch"), "nesterov .*`optimizer` is adam"),
        (study("{name: mnist-mlp, schedule: [cosine, linear], decay_by: 0.5}", "torch"), "decay_by"),
        (study("{name: mnist-mlp, epochs: 3, steps: 10}", "torch"), "`steps` takes its place"),
        (study("mnist-mlp", "{use: torch, params: {epsilon: 0.1}}"), r":2: contenders\[0\].params.epsilon"),
        (study("{name: mnist-mlp, lr: 0.1}", "{use: torch, params: {lr: 0.2}}"), "every contender has its own"),
        (study("mnist-mlp", "{use: torch, precision: bf16}", "precision: fp16"), "every contender has its own"),
        (study("mnist-mlp", "{command: train}", "params: {lr: 0.1}"), "belongs under `workloads`"),
        (study("mnist-mlp", "torch", "params: {width: 3}"), "are for scripts"),
        (study("mnist-mlp", "{use: torch, runtime: docker}"), "`image`"),
        (study("mnist-mlp", "torch", "largest_batch: true"), "largest_batch"),
        (study("word2vec", "gensim", "profile: true"), "profile"),
        (study("{name: word2vec, batch_size: 64}", "gensim, fasttext"), "gensim does not read it"),
        (study("{name: word2vec, objective: hs, negative: 9}", "gensim"), "negative sampling"),
        (study("word2vec", "{use: dl4j, options: {onednn: false}}"), "onednn"),
        (study("{name: spark-mlp, sequence_length: 9, workers: 1}", "torch-spark"), "spark-rnn"),
        (study("{name: llm-pretrain, shard_devices: 2}", "torch-ddp"), "shard_devices"),
        (study("{name: llm-pretrain, checkpoint_mode: async}", "torch-ddp"), "checkpoint_every"),
        (study("llm-pretrain", "torch", "devices: 2"), "one device"),
        (study("{name: llm-serve, arrivals: constant}", SERVER), "arrivals"),
        (study("llm-serve", SERVER, "threads: 1"), "running already"),
    ],
)
def test_a_setting_that_affects_no_contender_is_refused(text, words):
    with pytest.raises(InputError, match=words) as caught:
        plan_of(text)
    assert "affects no contender" in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        study("{name: mnist-mlp, optimizer: [sgd, adam], beta2: [0.9, 0.99], nesterov: false}", "torch"),
        study("{name: mnist-mlp, beta2: 0.9}", "torch, {name: b, use: torch, params: {optimizer: adam}}"),
        study("&adam {name: lstm, beta2: 0.9}, {<<: *adam, optimizer: sgd}", "torch"),
        study("{name: mnist-mlp, steps: 10, decay_every: null}", "torch"),
        study("mnist-mlp", "torch, {command: train}", "params: {width: 3}"),
        study("{name: word2vec, batch_size: 64}", "gensim, torch"),
        study("{name: word2vec, noise_exponent: 0.6, negative: 9}", "fasttext, spark"),
        study("llm-serve", f"{SERVER}, llama.cpp", "threads: 1"),
    ],
    ids=["sweep", "one contender", "anchor", "defaults", "script", "one runner", "departures", "one server"],
)
def test_a_setting_that_matters_somewhere_is_taken(text):
    assert plan_of(text).comparisons


def test_flags_may_leave_a_studys_settings_idle_but_not_their_own():
    text = study("{name: word2vec, batch_size: 64, negative: 9}", "gensim, torch", "sites: [{name: far, kind: ssh}]")
    assert as_a_site_plans(plan_of(text, "objective=hs", contenders=["gensim"])).comparisons
    with pytest.raises(InputError, match="--set batch_size=8: batch_size affects no contender"):
        plan_of(text, "batch_size=8", contenders=["gensim"])
    with pytest.raises(InputError, match="beta2 affects no contender"):
        plan_of(study("{name: mnist-mlp, beta2: 0.9}", "torch"), "lr=0.1")
    assert plan_of(study("mnist-mlp, lstm", "torch"), "beta2=0.9").comparisons
