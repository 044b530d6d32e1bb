"""Synthetic inputs of the right shapes. Images and latents are NHWC."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.workloads.foundation.models import LATENTS, Config, first_of, kind_of

Arrays = dict[str, NDArray[Any]]
CLASSES = 2
#: Special tokens come first in most vocabularies.
FIRST_WORD = 110
#: A point on the object and one beside it, as shares of the image's side.
POINTS = [[500 / 1024, 375 / 1024], [250 / 1024, 375 / 1024]]
POINT_LABELS = [1, 0]


def synthetic_inputs(params: dict[str, Any], config: Config, is_training: bool, rows: int, seed: int) -> Arrays:
    kind = kind_of(params["architecture"])
    random = np.random.RandomState(seed)  # The same in every version of NumPy.

    def normal(*shape: int) -> NDArray[Any]:
        return random.standard_normal((rows, *shape)).astype(np.float32)

    def integers(low: int, high: int, *shape: int) -> NDArray[Any]:
        return random.randint(low, high, (rows, *shape)).astype(np.int32)

    def pixels(side: int, channels: int = 3) -> NDArray[Any]:
        return integers(0, 256, side, side, channels).astype(np.float32) / np.float32(255)

    arrays: Arrays
    if kind in ("encoder", "causal-lm"):
        length = params["sequence_length"]
        words = integers(min(FIRST_WORD, config["vocab_size"] // 2), config["vocab_size"], length + 1)
        arrays = {"input_ids": words[:, :-1], "targets": words[:, 1:]}
        if kind == "encoder":  # Texts of unequal lengths, so that a wrong mask shows.
            mask = (np.arange(length) < integers(max(1, 3 * length // 4), length + 1, 1)).astype(np.int32)
            padded = np.where(mask, words[:, :-1], first_of(config, "pad_token_id")).astype(np.int32)
            arrays = {"input_ids": padded, "attention_mask": mask, "targets": integers(0, CLASSES)}
    elif kind == "image-classifier":
        side = first_of(config, "image_size", default=224)
        channels = first_of(config, "num_channels", default=3)
        arrays = {"images": pixels(side, channels), "targets": integers(0, CLASSES)}
    elif kind == "sam":
        vision = config["vision_config"]
        side = vision["image_size"]
        cells = side // vision["patch_size"]
        arrays = {"images": pixels(side), "targets": normal(cells, cells, vision["output_channels"])}
        if not is_training:
            arrays["points"] = np.tile(np.array(POINTS, np.float32) * side, (rows, 1, 1))
            arrays["point_labels"] = np.tile(np.array(POINT_LABELS, np.int32), (rows, 1))
    else:
        side, tokens = LATENTS[params["size"]]
        arrays = {name: normal(side, side, config["in_channels"]) for name in ("latents", "targets")}
        prefixes = [""] if is_training else ["", "negative_"]
        for prefix in prefixes:
            arrays[f"{prefix}context"] = normal(tokens, config["joint_attention_dim"])
            arrays[f"{prefix}pooled"] = normal(config["pooled_projection_dim"])
        if is_training:
            arrays["timesteps"] = integers(1, 1000, 1).astype(np.float32)
    return arrays if is_training else {name: array for name, array in arrays.items() if name != "targets"}
