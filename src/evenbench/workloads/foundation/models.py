"""The suite's architectures at each size, under the keys of their Hugging Face configs, and a user's own model."""

from __future__ import annotations

from typing import Any

from evenbench.errors import InputError, SettingError
from evenbench.models import hub

Config = dict[str, Any]
ANY = "hf"
DECODERS = ("gemma", "mistral")
ARCHITECTURES = ("bert", "sam", "stable-diffusion", *DECODERS)
#: How an architecture is fed. A model outside the suite has one of these as its architecture.
KINDS = {"bert": "encoder"} | dict.fromkeys(DECODERS, "causal-lm")
DENOISER = "SD3Transformer2DModel"
#: Where a diffusers pipeline keeps it.
DENOISER_FOLDER = "transformer"


def _transformer(width: int, layers: int, heads: int, **others: Any) -> Config:
    return {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads, **others}


def _text(kind: str, vocabulary: int, width: int, layers: int, heads: int, inner: int, **others: Any) -> Config:
    shape = _transformer(width, layers, heads, intermediate_size=inner, vocab_size=vocabulary)
    return {"model_type": kind, **shape, **others}


def _sam(
    width: int, layers: int, heads: int, image: int, window: int, global_layers: list[int], channels: int
) -> Config:
    vision = _transformer(
        width, layers, heads, mlp_dim=4 * width, window_size=window, global_attn_indexes=global_layers
    )
    picture = {"image_size": image, "patch_size": 16}
    decoder = _transformer(channels, 2, min(8, channels // 8), mlp_dim=8 * channels, iou_head_hidden_dim=channels)
    return {
        "model_type": "sam",
        "vision_config": vision | picture | {"output_channels": channels, "num_pos_feats": channels // 2},
        "prompt_encoder_config": picture | {"hidden_size": channels, "mask_input_channels": 16},
        "mask_decoder_config": decoder,
    }


def _denoiser(layers: int, heads: int, head: int, positions: int, context: int, pooled: int) -> Config:
    shape = {"num_layers": layers, "num_attention_heads": heads, "attention_head_dim": head, "patch_size": 2}
    shape |= {"in_channels": 16, "out_channels": 16, "pos_embed_max_size": positions, "joint_attention_dim": context}
    return {"_class_name": DENOISER, **shape, "caption_projection_dim": heads * head, "pooled_projection_dim": pooled}


_BERT = {"max_position_embeddings": 512, "type_vocab_size": 2}
_GEMMA = {"rms_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh", "max_position_embeddings": 8192}
_MISTRAL = {"rms_norm_eps": 1e-5, "rope_theta": 10000.0, "sliding_window": 4096, "max_position_embeddings": 32768}
CONFIGS: dict[str, dict[str, Config]] = {
    "bert": {
        "full": _text("bert", 28996, 768, 12, 12, 3072, **_BERT),
        "tiny": _text("bert", 1000, 64, 2, 4, 256, **_BERT),
    },
    "sam": {"full": _sam(1280, 32, 16, 1024, 14, [7, 15, 23, 31], 256), "tiny": _sam(64, 2, 4, 128, 3, [1], 32)},
    "stable-diffusion": {"full": _denoiser(24, 24, 64, 192, 4096, 2048), "tiny": _denoiser(2, 4, 16, 12, 128, 32)},
    "gemma": {
        "full": _text("gemma", 256000, 3072, 28, 16, 24576, num_key_value_heads=16, head_dim=256, **_GEMMA),
        "tiny": _text("gemma", 1000, 64, 2, 4, 256, num_key_value_heads=4, head_dim=24, **_GEMMA),
    },
    "mistral": {
        "full": _text("mistral", 32000, 4096, 32, 32, 14336, num_key_value_heads=8, head_dim=128, **_MISTRAL),
        "tiny": _text("mistral", 1000, 64, 2, 4, 224, num_key_value_heads=2, head_dim=16, **_MISTRAL),
    },
}
#: By kind and task. The full sizes are those of the Keras team's benchmark.
FULL: dict[tuple[str, str], dict[str, int]] = {
    ("encoder", "fit"): {"batch_size": 32, "sequence_length": 512},
    ("encoder", "predict"): {"batch_size": 256, "sequence_length": 512},
    ("sam", "fit"): {"batch_size": 1},
    ("sam", "predict"): {"batch_size": 4},
    ("stable-diffusion", "fit"): {"batch_size": 8},
    ("stable-diffusion", "predict"): {"batch_size": 13, "denoising_steps": 28, "steps": 4},
    ("causal-lm", "fit"): {"batch_size": 8, "sequence_length": 128},
    ("causal-lm", "predict"): {"batch_size": 32, "sequence_length": 5, "new_tokens": 45, "steps": 20},
    ("image-classifier", "fit"): {"batch_size": 64},
    ("image-classifier", "predict"): {"batch_size": 256},
}
TINY = {"batch_size": 4, "sequence_length": 32, "new_tokens": 11, "denoising_steps": 4, "steps": 20}
#: The side of a latent image, and the tokens of a prompt.
LATENTS = {"full": (64, 154), "tiny": (16, 12)}


def kind_of(architecture: str) -> str:
    return KINDS.get(architecture, architecture)


def defaults_of(architecture: str, task: str, size: str) -> dict[str, int]:
    full = {"steps": 100} | FULL[kind_of(architecture), task]
    return full if size == "full" else {key: min(value, TINY[key]) for key, value in full.items()}


def config_of(params: dict[str, Any]) -> Config:
    architecture = params["architecture"]
    if not params["model"]:
        return CONFIGS[architecture][params["size"]]
    config = hub.config(params["model"], subfolder_of(architecture))
    if "image_size" not in config and architecture == "image-classifier":
        return config | {"image_size": 224}
    return {**config.get("text_config", {}), **config}


def subfolder_of(architecture: str) -> str:
    return DENOISER_FOLDER if architecture == "stable-diffusion" else ""


def architecture_of(wanted: str, params: dict[str, Any]) -> str:
    """Return the architecture to run, after checking that the user's model is what the workload wants."""
    model = params["model"]
    if not model:
        if wanted == ANY:
            raise SettingError(("model",), "is missing. Give one, as in --set model=distilbert/distilgpt2.")
        return wanted
    try:
        config = hub.config(model, subfolder_of(wanted))
    except InputError as error:
        raise SettingError(("model",), str(error)) from None
    found = "stable-diffusion" if config.get("_class_name") == DENOISER else config.get("model_type")
    if wanted != ANY:
        if found != wanted:
            raise SettingError(("model",), f"{model} is a {found} model, not {wanted}. Try hf-fit or hf-predict.")
        return wanted
    if params["kind"] != "auto":
        return str(params["kind"])
    classes = str(config.get("architectures"))
    is_recognised = config.get("vocab_size") or "text_config" in config or "Image" in classes
    if config.get("is_encoder_decoder") or not is_recognised:
        raise SettingError(
            ("model",), f"{model} seems no causal LM, encoder or image classifier. If it loads as one, set `kind`."
        )
    if "ImageClassification" in classes:
        return "image-classifier"
    return "causal-lm" if "CausalLM" in classes or "LMHead" in classes else "encoder"


def first_of(config: Config, *keys: str, default: int = 0) -> int:
    """Return the first of these keys that holds a whole number: configs name one thing in several ways."""
    return next((config[key] for key in keys if isinstance(config.get(key), int)), default)
