"""Counts of configs. proved.jsonl holds what PyTorch's counter gave for each, which the slow test finds again."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from evenbench.engine.preparation import prepare_environment
from evenbench.errors import InputError
from evenbench.flops.architectures import architecture_of
from evenbench.flops.blocks import NotCountable
from evenbench.flops.config_blocks import stack_of
from evenbench.flops.configs import WRAPPERS, Config, model_types
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress

HERE = Path(__file__).parent
PROVED = {case["name"]: case for case in map(json.loads, (HERE / "proved.jsonl").read_text().splitlines())}
LLAMA = {"model_type": "llama"}
SHAPE = {"hidden_size": 2048, "num_attention_heads": 16, "num_hidden_layers": 8, "intermediate_size": 8192}


def flops_of(config, length=8192):
    Path("config.json").write_text(json.dumps(config))
    return architecture_of("config.json").flops_per_sample(length)


def test_configs_give_the_proved_counts():
    counted = {name: flops_of(case["config"], case["length"]) for name, case in PROVED.items()}
    assert counted == {name: case["flops"] for name, case in PROVED.items()}


def test_every_model_type_has_a_proof():
    configs = [case["config"] for case in PROVED.values()]
    proved = {config["model_type"] for config in configs} | {Config(config).type_name for config in configs}
    assert proved == {*model_types(), *WRAPPERS}


@pytest.mark.slow
def test_pytorch_counts_the_same_in_the_real_models():
    python = prepare_environment(Contender(name="torch", use="torch"), "pretrain", Progress()).python
    printed = subprocess.check_output(
        [python, HERE / "count_with_torch.py"],
        input=(HERE / "proved.jsonl").read_bytes(),
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )
    for (name, case), line in zip(PROVED.items(), printed.splitlines(), strict=True):
        answer = json.loads(line)
        assert answer.get("flops") == case["flops"], (name, answer)
        assert flops_of(answer["saved"], case["length"]) == case["flops"], name


def test_an_encoder_whose_head_is_not_named_has_only_the_output():
    assert flops_of(SHAPE | {"model_type": "bert", "vocab_size": 32000}) == pytest.approx(3.621e13, rel=2e-4)


def test_what_a_config_omits_is_as_its_type_has_it():
    """Gemma 3 has windows of 4,096 and gpt-oss runs 4 of 128 experts, unless a config says otherwise."""
    gemma = PROVED["gemma3 default vocabulary"]["config"]
    assert flops_of(gemma) == pytest.approx(5.773e13, rel=2e-4)
    assert flops_of(gemma["text_config"] | {"sliding_window": 8192}) == pytest.approx(6.35e13, rel=2e-4)
    gpt_oss = PROVED["sliding window"]["config"]
    assert flops_of(gpt_oss) == pytest.approx(7.352e13, rel=2e-4)
    assert flops_of(gpt_oss | {"num_local_experts": 1, "num_experts_per_tok": 1}) == pytest.approx(2.889e13, rel=2e-4)


def test_a_window_longer_than_the_sequence_changes_nothing():
    mistral = {"model_type": "mistral"}
    assert flops_of(mistral, 1024) == flops_of(mistral | {"sliding_window": None}, 1024)


def test_keys_that_size_no_matrix_change_nothing():
    extras = {"rope_scaling": {"factor": 8}, "torch_dtype": "bfloat16", "_name_or_path": "x", "sliding_window": None}
    assert flops_of(LLAMA | extras) == flops_of(LLAMA)


@pytest.mark.parametrize(
    ("model_type", "extras"),
    [
        ("phi3", {"full_attn_mod": 1, "interpolate_factor": 1}),
        ("gpt2", {"predict_special_tokens": True}),
        ("gpt_bigcode", {"pad_key_length": True}),
        ("cohere2", {"order_of_interleaved_layers": "local_attn_first"}),
        ("bloom", {"seq_length": 2048, "attn_implementation": "sdpa"}),
    ],
)
def test_published_configs_have_keys_that_their_model_does_not_read(model_type, extras):
    assert flops_of({"model_type": model_type} | extras) == flops_of({"model_type": model_type})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (SHAPE, "no `model_type`"),
        (SHAPE | {"model_type": "next_years"}, "model type 'next_years'"),
        ({"model_type": ["llama"]}, "model type ['llama']"),
        ({"model_type": "t5"}, "model type 't5'"),
        ({"model_type": "mllama", "text_config": LLAMA}, "model type 'mllama'"),
        ({"model_type": "llava", "text_config": {"model_type": "jamba"}}, "model type 'jamba'"),
        ({"model_type": "gemma3"}, "no `text_config`"),
        (LLAMA | {"num_local_experts": 8}, "`num_local_experts`"),
        (LLAMA | {"sliding_window": 128}, "`sliding_window`"),
        (LLAMA | {"loops": 4}, "`loops`"),
        (LLAMA | {"qk_rope_head_dim": 64}, "`qk_rope_head_dim`"),
        (LLAMA | {"auto_map": {"AutoModel": "mine.Model"}}, "`auto_map`"),
        (LLAMA | {"architectures": ["LlamaForSequenceClassification"]}, "only language modelling"),
        (LLAMA | {"hidden_size": "4096"}, "`hidden_size` must be a whole number"),
        (LLAMA | {"vocab_size": None}, "`vocab_size` must be a positive"),
        (LLAMA | {"num_hidden_layers": 10**6}, "up to 10,000"),
        (LLAMA | {"num_key_value_heads": 5}, "does not divide"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "`add_cross_attention`"),
        ({"model_type": "gpt2", "n_embd": 64, "hidden_size": 32}, "are one setting"),
        ({"model_type": "opt", "word_embed_proj_dim": 512}, "`word_embed_proj_dim`"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "`use_bidirectional_attention`"),
        ({"model_type": "gemma2", "layer_types": ["full_attention"]}, "lists 1 layers, and it has 26"),
        ({"model_type": "gemma2", "layer_types": ["sparse_attention"] * 26}, "'sparse_attention'"),
        ({"model_type": "gemma2", "layer_types": [[]] * 26}, "must be a list"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"] * 32}, "'sliding_attention'"),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M?"}, "`hybrid_override_pattern` has '?'"),
        ({"model_type": "deepseek_v3", "moe_layer_freq": 2}, "`moe_layer_freq` at 1"),
        ({"model_type": "deepseek_v3", "index_topk": 2048}, "`index_topk`"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "only 8 experts"),
    ],
)
def test_what_is_not_proved_is_refused(config, words):
    with pytest.raises(InputError, match=f"{re.escape(words)}.*--flops-per-sample"):
        flops_of(config)


def test_any_value_of_any_key_gives_a_count_or_a_refusal():
    odd_values = (None, True, -1, 0, 1.5, "x", [], [0], {"a": 1})
    for name, kind in model_types().items():
        keys = [key for setting in kind.defaults for key in kind.names_of(setting)]
        for index, key in enumerate(keys):
            for value in odd_values[index % 3 :: 3]:
                try:
                    stack = stack_of(Config({"model_type": name, key: value}))
                except NotCountable:
                    continue
                assert stack.flops_per_sample(8) > 0


@pytest.mark.parametrize(
    ("text", "words"),
    [("{", "not JSON"), ("[" * 10**5, "not JSON"), ("[]", "no JSON object"), (" " * 2**21, "limit of 1 MiB")],
    ids=["cut", "deep", "list", "large"],
)
def test_a_file_that_is_no_config_is_refused(text, words):
    Path("config.json").write_text(text)
    with pytest.raises(InputError, match=words):
        architecture_of("config.json")


@pytest.mark.parametrize(
    ("name", "layers", "width", "heads"),
    [("gpt2", 12, 768, 12), ("gpt2-medium", 24, 1024, 16), ("gpt2-xl", 48, 1600, 25)],
)
def test_gpt2_by_name_counts_as_its_config_does(name, layers, width, heads):
    Path("config.json").write_text(
        json.dumps({"model_type": "gpt2", "n_layer": layers, "n_embd": width, "n_head": heads})
    )
    assert architecture_of(name).flops_per_sample(1024) == architecture_of("config.json").flops_per_sample(1024)


def test_the_manual_lists_every_model_type():
    manual = (HERE.parents[1] / "docs" / "flops.md").read_text()
    assert [name for name in (*model_types(), *WRAPPERS) if f"`{name}`" not in manual] == []
