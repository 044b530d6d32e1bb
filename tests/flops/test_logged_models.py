"""The models that logs describe. Each is held to the proved count of the same model's config."""

import json
from pathlib import Path

import pytest

import evenbench
from evenbench.flops.architectures import BUILT_IN
from evenbench.logparse.settings import facts_in

LINES = (Path(__file__).parent / "proved.jsonl").read_text().splitlines()
PROVED = {case["name"]: case["flops"] for case in map(json.loads, LINES)}
LENGTH = 128
DENSE = {"num_layers": 7, "hidden_size": 96, "num_attention_heads": 6, "num_query_groups": 2, "kv_channels": 24}
DENSE |= {"ffn_hidden_size": 200, "vocab_size": 1000, "swiglu": True, "seq_length": LENGTH}
#: Megatron lists these for every model.
DENSE |= {"window_size": None, "moe_layer_freq": 1, "moe_router_topk": 2, "kv_lora_rank": 32, "mtp_num_layers": None}
EXPERTS = {"num_experts": 6, "moe_router_topk": 3}
SHARED = EXPERTS | {"moe_ffn_hidden_size": 56, "moe_shared_expert_intermediate_size": 112}
DENSE_FIRST = SHARED | {"moe_layer_freq": [0, 0, 1, 1, 1, 1, 1]}
LATENT = {"multi_latent_attention": True, "q_lora_rank": 44, "kv_lora_rank": 28, "qk_head_dim": 12}
LATENT |= {"qk_pos_emb_head_dim": 8, "v_head_dim": 18}
MAMBA = {"swiglu": False, "mamba_num_heads": 10, "mamba_head_dim": 12, "mamba_num_groups": 2, "mamba_state_dim": 20}
WINDOW = {"window_size": (39, 0)}
MAXTEXT = {"model_name": "llama2-7b", "decoder_block": "DecoderBlockType.LLAMA2", "attention_type": "global"}
MAXTEXT |= {"num_decoder_layers": 7, "emb_dim": 96, "num_query_heads": 6, "num_kv_heads": 2, "head_dim": 24}
MAXTEXT |= {"mlp_dim": 200, "vocab_size": 1000, "mlp_activations": ["silu", "linear"], "num_experts": 1}


def dotted(settings):
    return "".join(f"  {key} ........ {value}\n" for key, value in settings.items())


def as_yaml(settings):
    lines = []
    for key, value in settings.items():
        if isinstance(value, list | tuple):
            lines += [f"{key}:", *(f"- {item}" for item in value)]
        else:
            lines.append(f"{key}: {json.dumps(value)}")
    return "".join(f"node-1:   {line}\n" for line in lines)


def as_json(settings):
    return json.dumps({f"cfg/{key}": value for key, value in settings.items()})


def maxtext(**changes):
    return "".join(f"Config param {key}: {value}\n" for key, value in (MAXTEXT | changes).items())


def model_of(text):
    return facts_in(text.encode())["stated_model"]


@pytest.mark.parametrize("written", [dotted, as_yaml, as_json])
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama small", {}),
        ("nemotron small", {"swiglu": False}),
        ("mistral small", WINDOW),
        ("llama small", {"window_size": (-1, 0)}),
        ("gemma2 small", WINDOW | {"window_attn_skip_freq": 2}),
        ("gpt_oss small", WINDOW | EXPERTS | {"window_attn_skip_freq": [0, 1, 1, 0, 1, 1, 0]}),
        ("glm4_moe small", DENSE_FIRST),
        ("deepseek_v3 small", DENSE_FIRST | LATENT),
        ("deepseek_v2 small 2", DENSE_FIRST | LATENT | {"q_lora_rank": None}),
        (
            "qwen2_moe small",
            SHARED
            | {"moe_shared_expert_intermediate_size": 72, "moe_shared_expert_gate": True}
            | {"moe_layer_freq": [0, 1, 0, 0, 0, 1, 0]},
        ),
        ("nemotron_h small", MAMBA | {"hybrid_override_pattern": "M-M*|-M-"}),
        (
            "nemotron_h small 2",
            MAMBA
            | SHARED
            | {"hybrid_layer_pattern": "MEM*EM-", "moe_shared_expert_intermediate_size": 72, "moe_latent_size": 36},
        ),
    ],
)
def test_megatrons_settings_give_the_proved_counts(written, name, changes):
    assert model_of(written(DENSE | changes)).stack.flops_per_sample(LENGTH) == PROVED[name]


@pytest.mark.parametrize(("setting", "expert_layers"), [("moe_layer_freq", 4), ("expert_interval", 3)])
def test_experts_in_every_other_layer(setting, expert_layers):
    more_per_layer = 6 * LENGTH * (2 * 3 * 96 * 200 + 96 * 6)  # Two more MLPs, and a router.
    stack = model_of(dotted(DENSE | EXPERTS | {setting: 2})).stack
    assert stack.flops_per_sample(LENGTH) == PROVED["llama small"] + expert_layers * more_per_layer


def test_maxtexts_shapes_count_and_not_the_name_that_they_override():
    assert model_of(maxtext()).stack.flops_per_sample(LENGTH) == PROVED["llama small"]
    assert model_of(maxtext(mlp_activations=("gelu",))).stack.flops_per_sample(LENGTH) == PROVED["nemotron small"]
    mixtral = maxtext(decoder_block="mixtral", num_experts=6, num_experts_per_tok=3)
    assert model_of(mixtral).stack.flops_per_sample(LENGTH) == PROVED["minimax_m2 small"]
    assert model_of("Config param model_name: llama2-7b\n").stack == BUILT_IN["llama-2-7b"].stack()


def test_torchtitans_name_counts_with_the_vocabulary_that_it_states():
    opening = "Building llama3 8B with ModelArgs(dim=4096, n_layers=32, vocab_size={})\nsize: {} total parameters\n"
    assert model_of(opening.format(128256, "8,030,261,248")).stack == BUILT_IN["llama-3-8b"].stack()
    assert model_of(opening.format(2256, "6,998,069,248")).stack.vocabulary == 2256


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (dotted(DENSE | {"experimental_attention_variant": "dsa"}), "`experimental_attention_variant`"),
        (dotted(DENSE | {"decoder_num_layers": 7}), "`decoder_num_layers`"),
        (dotted(DENSE | {"is_hybrid_model": True}), "`is_hybrid_model`"),
        (dotted(DENSE | MAMBA | {"hybrid_override_pattern": "M-M*-MG"}), "pattern of layers"),
        (dotted(DENSE | EXPERTS | {"moe_layer_freq": "([0]*2+[1]*5)"}), "`moe_layer_freq`"),
        (dotted(DENSE | EXPERTS | {"moe_layer_freq": [0, 1]}), "lists 2 layers"),
        (dotted(DENSE | {"num_experts": [4, 8]}), "`num_experts`"),
        (dotted(DENSE | {"multi_latent_attention": True}), "`qk_head_dim`"),
        (dotted(DENSE | {"num_layers": 10**9}), "limit"),
        (dotted(DENSE) + "_target_: megatron.bridge.models.Gemma2ModelProvider\n", "Gemma2"),
        (maxtext(decoder_block="deepseek"), "deepseek"),
        (maxtext(attention_type="local_sliding"), "local_sliding"),
        ("Building llama3 8B with ModelArgs(dim=4096, n_layers=4)", "`n_layers` is 4"),
        ("Building qwen3 14B\nTotal parameter count: dense 4,000,000,000, sparse 0", "4,000,000,000 parameters"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_design_that_is_not_proved_has_no_count(text, words):
    model = model_of(text)
    assert model.stack is None
    assert words in model.obstacle


def analyzed(opening, **flags):
    step = " iteration {}/ 9 | elapsed time per iteration (ms): 1000.0 | global batch size: 8 | lm loss: 2.0 |\n"
    Path("job.log").write_text(opening + "".join(map(step.format, range(1, 10))))
    (row,) = evenbench.analyze("job.log", devices=1, accelerator="H100", precision="bf16", **flags).results
    return row["params"]["flops_per_sample"], "mfu" in row["metrics"], str(row["warnings"])


def test_a_log_without_a_count_says_why_and_takes_a_flag():
    opening = dotted(DENSE | {"attention_chunk_size": 32})
    flops, has_mfu, warnings = analyzed(opening)
    assert (flops, has_mfu) == (None, False)
    assert "`attention_chunk_size`" in warnings and "--flops-per-sample" in warnings
    assert analyzed(opening, model="llama-tiny")[:2] == (BUILT_IN["llama-tiny"].flops_per_sample(LENGTH), True)


@pytest.mark.parametrize(
    "line",
    [
        "mtp_num_layers ........ 1",
        "peft:\n  _target_: megatron.bridge.peft.lora.LoRA",
        "peft_scheme: lora",
        "trainable params: 4,096 || all params: 1,004,096 || trainable%: 0.4",
    ],
)
def test_a_job_that_is_no_plain_training_is_not_counted_by_any_model(line):
    opening = f"{dotted(DENSE)}{line}\n"
    for flags in ({}, {"model": "llama-tiny"}):
        flops, has_mfu, warnings = analyzed(opening, **flags)
        assert (flops, has_mfu) == (None, False)
        assert "give --flops-per-sample" in warnings
    assert analyzed(opening, flops_per_sample=1e9)[:2] == (1e9, True)


def test_a_named_model_wins_over_the_logs_own_and_says_so():
    flops, _, warnings = analyzed(dotted(DENSE), model="llama-tiny")
    assert flops == BUILT_IN["llama-tiny"].flops_per_sample(LENGTH)
    assert f"{PROVED['llama small']:.4g} FLOPs a sample, and --model was used" in warnings


def test_a_trainer_that_trains_few_of_the_models_weights_is_not_counted():
    opening = "peft: 0.12.0\n  Number of trainable parameters = {}\n"
    flags = {"model": "llama-tiny", "sequence_length": LENGTH}
    assert analyzed(opening.format("106,816"), **flags)[1]
    _, has_mfu, warnings = analyzed(opening.format("2,048"), **flags)
    assert not has_mfu
    assert "only some of its weights" in warnings
