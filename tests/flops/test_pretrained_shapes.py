"""`llm-pretrain` trains the model that it is given, or none."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from evenbench.errors import InputError
from evenbench.flops.architectures import BUILT_IN
from evenbench.workloads.pretrain.model import shape_to_build


def shape_of(model, length=64):
    if isinstance(model, dict):
        Path("config.json").write_text(json.dumps(model))
        model = "config.json"
    return shape_to_build({"model": model, "sequence_length": length})


def test_llamas_and_mixtrals_are_built_with_their_types_defaults():
    assert shape_of("Llama3.1_8B") == BUILT_IN["llama-3.1-8b"]
    assert shape_of({"model_type": "llama", "tie_word_embeddings": False}) == BUILT_IN["llama-2-7b"]
    assert shape_of({"model_type": "mixtral"}) == BUILT_IN["mixtral-8x7b"]
    assert shape_of({"model_type": "mistral"}, 4096) == replace(BUILT_IN["llama-3-8b"], vocabulary=32000)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("qwen3-14b", "another design"),
        ({"hidden_size": 64}, "`model_type`"),
        ({"model_type": "gemma2"}, "`model_type`"),
        ({"model_type": "qwen3_moe"}, "`model_type`"),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, "`model_type`"),
        ({"model_type": "mistral", "sliding_window": 63}, "`sliding_window`"),
        ({"model_type": "llama", "tie_word_embeddings": True}, "`tie_word_embeddings` is not false"),
        ({"model_type": "llama", "attention_bias": True}, "`attention_bias`"),
        ({"model_type": "llama", "hidden_act": "gelu"}, "`hidden_act` is not silu"),
        ({"model_type": "llama", "num_key_value_heads": 5}, "does not divide"),
        ({"model_type": "mixtral", "n_shared_experts": 1}, "`n_shared_experts`"),
    ],
)
def test_a_model_that_would_be_built_as_another_is_refused(model, words):
    with pytest.raises(InputError, match=f"can't be built as a Llama or a Mixtral: .*{words}"):
        shape_of(model)
