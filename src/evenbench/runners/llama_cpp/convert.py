"""Writes a Hugging Face model of the Llama architecture as GGUF, and quantises it if asked."""

from __future__ import annotations

import json
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import gguf
import numpy as np

#: llama.cpp knows ways of splitting text by name. These are told by the steps in tokenizer.json.
SPLITTERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}
STORED_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
TYPES = {"fp32": "F32", "bf16": "BF16", "fp16": "F16"}


def refuse(what: str) -> NoReturn:
    sys.exit(f"evenbench converts only plain Llama models, and this has {what}. Give a GGUF file as `weights`.")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def tensors(folder: Path) -> Iterator[tuple[str, Any]]:
    """Yield each tensor as float32. NumPy has no bfloat16, so safetensors' own reader can't serve."""
    for path in sorted(folder.glob("*.safetensors")):
        data = np.memmap(path, mode="r")
        start = 8 + struct.unpack("<Q", data[:8].tobytes())[0]
        for name, description in json.loads(data[8:start].tobytes()).items():
            if name != "__metadata__" and not name.endswith("inv_freq"):
                if description["dtype"] not in STORED_TYPES:
                    refuse(f"weights of type {description['dtype']}")
                first, last = description["data_offsets"]
                values: Any = np.asarray(data[start + first : start + last]).view(STORED_TYPES[description["dtype"]])
                if description["dtype"] == "BF16":
                    values = (values.astype("<u4") << 16).view("<f4")
                yield name, values.astype("<f4").reshape(description["shape"])


def add_shape(writer: Any, config: dict[str, Any]) -> None:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if config.get("model_type") != "llama" or config.get("attention_bias") or config.get("mlp_bias"):
        refuse(f"the type {config.get('model_type')}, or biases")
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        refuse("scaled rotary positions")
    heads = config["num_attention_heads"]
    width = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(rope.get("rope_theta") or config.get("rope_theta") or 10_000))


def add_vocabulary(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    splitting = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(step.get("type") for step in splitting.get("pretokenizers", [splitting]))
    if steps not in SPLITTERS or tokenizer["model"].get("type") != "BPE":
        refuse("another kind of tokenizer")
    known = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = added["content"], kind
    tokens = [known.get(number, (f"[PAD{number}]", gguf.TokenType.UNUSED)) for number in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(SPLITTERS[steps])
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    for key, add in {"bos_token_id": writer.add_bos_token_id, "eos_token_id": writer.add_eos_token_id}.items():
        number = config.get(key)
        if number is not None:
            add(number[0] if isinstance(number, list) else number)
    template = (tokenizer.get("post_processor") or {}).get("single") or [{}]
    writer.add_add_bos_token("SpecialToken" in template[0])
    if (folder / "chat_template.jinja").exists():
        writer.add_chat_template((folder / "chat_template.jinja").read_text(encoding="utf-8"))
    elif chat_template := read_json(folder / "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(chat_template)


def convert(folder: Path, target: Path, precision: str) -> None:
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
    add_shape(writer, config)
    add_vocabulary(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"]}
    heads["k_proj"] = config.get("num_key_value_heads") or heads["q_proj"]
    for name, values in tensors(folder):
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates a head's first half against its second, and llama.cpp neighbours against each other.
            halves = values.reshape(count, 2, -1, values.shape[1])
            values = np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType[TYPES[precision] if values.ndim == 2 else "F32"]
        gguf_name = names.get_name(name, try_suffixes=(".weight",)) or refuse(f"a tensor {name}")
        writer.add_tensor(gguf_name, gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def about(weights: Path) -> dict[str, Any]:
    """Return what Ollama must be told of a GGUF file. Reading one takes seconds, which no start-up should include."""
    fields = gguf.GGUFReader(weights).fields

    def value(key: str, *index: int) -> Any:
        return fields[key].contents(*index) if key in fields else None

    ends = {name: value(f"tokenizer.ggml.{name}_id") for name in ("bos_token", "eos_token")}
    return {
        "architecture": value("general.architecture"),
        "template": value("tokenizer.chat_template") or "",
        "tokens": {name: "" if at is None else value("tokenizer.ggml.tokens", at) for name, at in ends.items()},
        "adds_start": value("tokenizer.ggml.add_bos_token") is not False,
    }


def main(source: str, target: str, precision: str, quantization: str | None) -> None:
    whole = Path(f"{target}-whole" if quantization else target)
    if Path(source).is_file():
        whole.symlink_to(source)
    else:
        convert(Path(source), whole, precision)
    if quantization:
        done = subprocess.run(["llama-quantize", whole, target, quantization], capture_output=True, text=True)
        whole.unlink()
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            sys.exit(f"llama-quantize can't make {quantization!r} ({last_line}). Try Q8_0 or Q4_K_M.")
    with suppress(ValueError):  # Of a damaged file, or a type that is newer than this reader, the engine will tell.
        Path(f"{target}.about.json").write_text(json.dumps(about(Path(target))), encoding="utf-8")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
