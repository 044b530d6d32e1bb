"""One set of weights for every library, by Hugging Face's names and layouts: a checkpoint's, or else from the seed."""

from __future__ import annotations

import json
import math
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np

#: What a pretrained model may lack, since the task adds it.
NEW = ("classifier.", "bert.pooler.", "lora_")
STORED_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class InitialWeights:
    def __init__(self, checkpoint: str | None, config: dict[str, Any], seed: int) -> None:
        self._config = config
        self._seed = seed
        #: For each tensor: its file, where that file's data starts, and its description in the header.
        self._stored: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        files = sorted(Path(checkpoint).glob("*model*.safetensors"), reverse=True) if checkpoint else []
        for path in files:
            with path.open("rb") as file:
                length = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(length))
            self._stored |= {
                _canonical_name(name): (path, 8 + length, description) for name, description in header.items()
            }

    def tensor(self, name: str, shape: tuple[int, ...]) -> Any:
        """Return the tensor of this name as float32."""
        if name == "lm_head.weight" and self._config.get("tie_word_embeddings"):
            name = "model.embed_tokens.weight"
        stored = self._stored.get(_canonical_name(name))
        if stored and tuple(stored[2]["shape"]) == shape:
            return _read(*stored)
        if self._stored and not any(part in name for part in NEW):
            sys.exit(f"The checkpoint has no {name} of the shape {shape}. Does it go with its config?")
        return self._seeded(name, shape)

    def _seeded(self, name: str, shape: tuple[int, ...]) -> Any:
        """Draw a tensor, never all zeros, from raw bits, which are quick and the same in every version of NumPy."""
        bits = np.random.PCG64([self._seed, zlib.crc32(name.encode())])
        size = math.prod(shape)
        values = bits.random_raw(math.ceil(size / 4)).view("<i2")[:size].astype(np.float32).reshape(shape)
        values *= np.float32(math.sqrt(3) / 2**15 * _deviation(name, shape))
        # Gemma adds the 1 to its norms' weights itself.
        is_scale = len(shape) == 1 and name.endswith("weight") and self._config.get("model_type") != "gemma"
        return values + np.float32(1) if is_scale else values


def _deviation(name: str, shape: tuple[int, ...]) -> float:
    """Return a standard deviation that keeps activations near 1, where a wrong activation function or mask shows."""
    if name.endswith("positional_embedding"):
        return 1.0
    if len(shape) == 1 or name.endswith(("pos_embed", "rel_pos_h", "rel_pos_w")) or "lora_B" in name:
        return 0.1
    return (0.5 if "embed_tokens" in name else 1) / math.sqrt(math.prod(shape[1:]))


def _canonical_name(name: str) -> str:
    """Return a tensor's name in one spelling.

    Checkpoints are saved with or without the base model's prefix, and older ones name a norm's parts otherwise.
    """
    bare = name.removeprefix("bert.").removeprefix("model.")
    return bare.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def _read(path: Path, start: int, description: dict[str, Any]) -> Any:
    if description["dtype"] not in STORED_TYPES:
        sys.exit(f"The checkpoint holds {description['dtype']} tensors. Give one that is not quantised.")
    count = math.prod(description["shape"])
    offset = start + description["data_offsets"][0]
    values = np.fromfile(path, STORED_TYPES[description["dtype"]], count, offset=offset)
    if values.size < count:
        sys.exit(f"{path} is cut short. Get it again.")
    wide = (values.astype("<u4") << 16).view("<f4") if description["dtype"] == "BF16" else values.astype(np.float32)
    return wide.reshape(description["shape"])
