"""Reads a Hugging Face config as its model type does, and refuses every type and key that is not understood."""

from __future__ import annotations

import json
import re
import reprlib
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from evenbench.flops.blocks import MAX_LAYERS, NotCountable

MAX_SIZE = 10**8
#: Multimodal types whose `text_config` is all that a text passes through, and the type that it has by default.
WRAPPERS = {
    "gemma3": "gemma3_text",
    "kimi_k25": "deepseek_v3",
    "llama4": "llama4_text",
    "llava": "llama",
    "mistral3": "mistral",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
}
#: Types that transformers builds as another.
SYNONYMS = {"kimi_k2": "deepseek_v3"}
#: Classes that predict every token, or that name no head. A classifier has no output over the vocabulary.
LANGUAGE_MODEL = re.compile(r"(ForCausalLM|ForMaskedLM|ForPreTraining|ForConditionalGeneration|Model)$")
#: A key with one of these words sets no matrix's size: it is about positions, norms, scales, the loss or the file.
HARMLESS_WORDS = frozenset(
    """
    act activation alibi alpha bias cache checkpointing clip coef coefficient dropout dtype eps epsilon fp32 id ids
    init initializer jitter kernels label label2id id2label layernorm limit ln loss mscale multiplier multipliers name
    norm path pdrop position positions quantization rescale residual rope rotary scalar scale scaling softcapping
    softmax summary temperature theta tie tokenizer unsloth version
    """.split()  # noqa: SIM905
)
HARMLESS_KEYS = frozenset(
    """
    _attn_implementation _attn_implementation_autoset _commit_hash _from_model_config architectures
    _flash_attn_2_enabled attn_implementation use_flash_attention_2
    chunk_size_feed_forward ep_size initial_context_length is_decoder is_llama_config max_length max_seq_len
    max_sequence_length model_max_length model_type n_ctx n_group num_logits_to_keep output_attentions
    output_hidden_states output_past output_router_logits pretraining_tp problem_type return_dict scoring_func seq_aux
    task_specific_params time_step_floor time_step_max time_step_min time_step_rank topk_group topk_method
    transformers.js_config type_vocab_size
    length_penalty num_beam_groups num_beams num_return_sequences repetition_penalty top_k top_p typical_p do_sample
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class ModelType:
    """One table of model_types.toml, which explains the fields."""

    defaults: dict[str, Any]
    names: dict[str, list[str]] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    only: dict[str, Any] = field(default_factory=dict)
    local_layers: str = "sliding_attention"
    has_gated_mlp: bool = True
    has_attention_gate: bool = False
    has_shared_expert_gate: bool = False
    has_one_block_a_layer: bool = False

    def names_of(self, key: str) -> list[str]:
        return self.names.get(key, [key])


@cache
def model_types() -> dict[str, ModelType]:
    tables = tomllib.loads(Path(__file__).with_name("model_types.toml").read_text(encoding="utf-8"))
    types = {name: ModelType(**table) for name, table in tables.items()}
    return types | {name: types[other] for name, other in SYNONYMS.items()}


class Config:
    """A language model's settings, under the names that all types share, and with its own type's defaults."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.classes = _classes_in(content)
        self.content = _text_part(content)
        self.type_name = self.content.get("model_type")
        if not self.type_name:
            raise NotCountable("it has no `model_type`, which decides what its other keys mean")
        if not isinstance(self.type_name, str) or self.type_name not in model_types():
            raise NotCountable(f"no count has been proved for the model type {reprlib.repr(self.type_name)}")
        self.type = model_types()[self.type_name]
        self._refuse_unknown_keys()

    def has(self, key: str) -> bool:
        """Tell whether the model type has this setting at all."""
        return key in self.type.defaults

    def size(self, key: str) -> int:
        """Return a number that must be positive."""
        number = self.number(key)
        if not number:
            raise self.fault(key, "must be a positive whole number")
        return number

    def number(self, key: str) -> int:
        """Return a whole number, which is 0 for null and for a setting that the type lacks."""
        value = self._value(key)
        if value is None:
            return 0
        limit = MAX_LAYERS if key == "num_hidden_layers" else MAX_SIZE
        if type(value) is not int or not 0 <= value <= limit:
            raise self.fault(key, f"must be a whole number up to {limit:,}")
        return value

    def switch(self, key: str) -> bool:
        value = self._value(key)
        if value not in (None, True, False):
            raise self.fault(key, "must be true or false")
        return bool(value)

    def items(self, key: str) -> list[Any] | None:
        """Return a list of numbers or names, or a pattern's letters. None stands for one that is not given."""
        value = self._value(key) if self.is_given(key) else None
        if value is None:
            return None
        is_flat = isinstance(value, list | str) and all(type(item) in (int, str) for item in value)
        if not is_flat or len(value) > MAX_LAYERS:
            raise self.fault(key, f"must be a list of up to {MAX_LAYERS:,} layers")
        return list(value)

    def is_given(self, key: str) -> bool:
        return bool(self._given(key))

    def fault(self, key: str, problem: str) -> NotCountable:
        name = next(iter(self._given(key) or self.type.names_of(key)), key)
        return NotCountable(f"its `{name}` {problem}")

    def _given(self, key: str) -> dict[str, Any]:
        names = self.type.names_of(key) if self.has(key) else []
        return {name: self.content[name] for name in names if name in self.content}

    def _value(self, key: str) -> Any:
        given = self._given(key)
        if not given:
            return self.type.defaults.get(key)
        first, *others = given.values()
        if any(other != first for other in others):
            raise NotCountable(f"its `{'` and `'.join(given)}` are one setting, and differ")
        return None if first == "auto" else first

    def _refuse_unknown_keys(self) -> None:
        known = {name for key in self.type.defaults for name in self.type.names_of(key)}
        known |= {*self.type.ignored, *HARMLESS_KEYS}
        for key, value in self.content.items():
            if key in self.type.only:
                if value != self.type.only[key]:
                    raise NotCountable(
                        f"a count has been proved only with `{key}` at {json.dumps(self.type.only[key])}"
                    )
                continue
            is_harmless = HARMLESS_WORDS.intersection(key.split("_")) and not key.endswith(("_dim", "_size"))
            if value and key not in known and not is_harmless:
                raise NotCountable(
                    f"it sets `{key[:60]}`, for which no count of a {self.type_name} model has been proved "
                    "(if it changes no matrix product, take it out of a copy)"
                )


def _text_part(content: dict[str, Any]) -> dict[str, Any]:
    wrapper = content.get("model_type")
    if not isinstance(wrapper, str) or wrapper not in WRAPPERS:
        return content
    text = content.get("text_config")
    if not text or not isinstance(text, dict):
        raise NotCountable("it has no `text_config`")
    return {"model_type": WRAPPERS[wrapper]} | text


def _classes_in(content: dict[str, Any]) -> list[str]:
    classes = content.get("architectures") or []
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise NotCountable("its `architectures` must be a list of names")
    for name in classes:
        if not LANGUAGE_MODEL.search(name):
            raise NotCountable(f"its `architectures` has {name[:60]}, and only language modelling is counted")
    return classes
