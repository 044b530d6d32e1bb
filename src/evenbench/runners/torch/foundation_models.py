"""The models of transformers and diffusers, each with its loss and its inference."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy, mse_loss

from evenbench import trial
from evenbench.runners.foundation_job import Batch, FoundationJob, generated
from evenbench.runners.torch.conditions import HALVES

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


@dataclass
class TorchTask:
    model: Any
    #: From a batch on the device to a loss, or to outputs.
    loss: Callable[[Batch], Any]
    infer: Callable[[Batch], Any]
    #: Names the parts of what `infer` gave.
    explain: Callable[[Batch, Any], Batch]
    notes: list[str] = field(default_factory=list)


def load(model: Any, job: FoundationJob) -> Any:
    seen = set()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.data_ptr() not in seen:  # Of tied tensors, the first names both.
            seen.add(tensor.data_ptr())
            tensor.copy_(torch.from_numpy(job.weights.tensor(name, tuple(tensor.shape))))
    return model


def _transformers(kind: str, job: FoundationJob, **changes: Any) -> Any:
    import transformers

    maker = getattr(transformers, f"AutoModel{kind}")
    dtype = HALVES.get(job.precision, torch.float32) if job.is_decoder else torch.float32
    if job.architecture in ("bert", "sam", "gemma", "mistral"):
        stored = {key: value for key, value in job.config.items() if key not in ("id2label", "label2id")}
        with torch.device(job.device):
            return load(maker.from_config(transformers.AutoConfig.for_model(**stored | changes), dtype=dtype), job)
    torch.manual_seed(trial.seed)  # For a new head.
    trust = {"trust_remote_code": job.spec["remote_code"]}
    config = transformers.AutoConfig.from_pretrained(job.checkpoint, **trust, **changes)
    if not any(Path(str(job.checkpoint)).glob("*.safetensors")):
        return maker.from_config(config, dtype=dtype, **trust).to(job.device)
    loading = {"dtype": dtype, "use_safetensors": True, "ignore_mismatched_sizes": True}
    return maker.from_pretrained(job.checkpoint, config=config, **loading, **trust).to(job.device)


def _classifier(model: Any, inputs: Callable[[Batch], Batch]) -> TorchTask:
    def logits(batch: Batch) -> Any:
        return model(**inputs(batch)).logits.float()

    def loss(batch: Batch) -> Any:
        return cross_entropy(logits(batch), batch["targets"].long())

    return TorchTask(model, loss, logits, lambda _, result: {"logits": result})


def encoder(job: FoundationJob) -> TorchTask:
    changes: dict[str, Any] = {"num_labels": job.spec["classes"]}
    if "dropout" in job.spec:
        rates = {"hidden_dropout_prob", "attention_probs_dropout_prob", "dropout", "attention_dropout"}
        changes |= dict.fromkeys(rates if job.architecture == "bert" else rates & job.config.keys(), job.dropout)
    uses_tanh_gelu = job.architecture == "bert" and job.config.get("hidden_act", "gelu") == "gelu"
    if uses_tanh_gelu:
        changes["hidden_act"] = "gelu_pytorch_tanh"
    model = _transformers("ForSequenceClassification", job, **changes)
    task = _classifier(model, lambda batch: {key: batch[key] for key in ("input_ids", "attention_mask")})
    if uses_tanh_gelu:
        task.notes.append("used GELU's tanh form, to which KerasHub is fixed")
    return task


def image_classifier(job: FoundationJob) -> TorchTask:
    model = _transformers("ForImageClassification", job)
    return _classifier(model, lambda batch: {"pixel_values": batch["images"].permute(0, 3, 1, 2)})


@torch.no_grad()
def static_cache(model: Any, job: FoundationJob) -> Any:
    """Return one cache for all calls, allocated before anything is compiled.

    CUDA graphs need it at a fixed address. One that a graph allocated would be overwritten by the next replay.
    """
    from transformers.cache_utils import StaticCache, StaticLayer, StaticSlidingWindowLayer

    length = trial.load("input_ids", mmap=True).shape[1] + job.spec["new_tokens"]
    cache = StaticCache(config=model.config, max_cache_len=length)
    for index, layer in enumerate(cache.layers):
        # It counts its tokens in Python, so each would be compiled anew. The mask alone keeps the window.
        if type(layer) is StaticSlidingWindowLayer:
            cache.layers[index] = StaticLayer(max_cache_len=length)
    tokens = torch.zeros(job.batch_size, 1, dtype=torch.long, device=job.device)
    model.eval()(input_ids=tokens, past_key_values=cache, use_cache=True)
    return cache


def decoder(job: FoundationJob) -> TorchTask:
    import transformers

    model = _transformers("ForCausalLM", job)
    # The checkpoint's own settings may sample, penalise repeats or stop early.
    model.generation_config = transformers.GenerationConfig()
    settings = {"max_new_tokens": job.spec.get("new_tokens"), "do_sample": False, "pad_token_id": 0}
    cache = None
    takes_cache = getattr(model, "_supports_default_dynamic_cache", lambda: True)()  # RWKV has a state of its own.
    if job.options["compile"] and not job.is_training and takes_cache:
        cache = static_cache(model, job)
        settings |= {"past_key_values": cache, "disable_compile": True}
    whole_pass = model.forward  # Before it is compiled.

    def loss(batch: Batch) -> Any:
        logits = model(input_ids=batch["input_ids"], use_cache=False).logits
        return cross_entropy(logits.flatten(0, 1).float(), batch["targets"].flatten().long())

    def generate(batch: Batch) -> Any:
        prompts = batch["input_ids"].long()
        if cache is not None:
            cache.reset()
        return model.generate(input_ids=prompts, attention_mask=torch.ones_like(prompts), **settings)

    def explain(batch: Batch, sequences: Any) -> Batch:
        logits = whole_pass(input_ids=sequences.to(job.device), use_cache=False).logits
        return generated(batch["input_ids"], sequences.numpy(), logits.float().cpu())

    task = TorchTask(model, loss, generate, explain)
    if job.is_training:
        from evenbench.runners.torch.lora import add_lora

        task.notes += add_lora(model, job)
    return task


def sam(job: FoundationJob) -> TorchTask:
    # The epsilon of the original and of Keras.
    model = _transformers("", job, mask_decoder_config=job.config["mask_decoder_config"] | {"layer_norm_eps": 1e-5})
    # For a whole row of pixels, since a CPU's vector instructions are of no use on three channels at a time.
    side = job.config["vision_config"]["image_size"]
    mean = torch.tensor([IMAGENET_MEAN] * side, device=job.device)
    deviation = torch.tensor([IMAGENET_DEVIATION] * side, device=job.device)
    model.requires_grad_(False).vision_encoder.requires_grad_(True)

    def pixels(batch: Batch) -> Any:
        return (batch["images"] - mean).div_(deviation).permute(0, 3, 1, 2)

    def loss(batch: Batch) -> Any:
        return mse_loss(model.vision_encoder(pixels(batch))[0].float(), batch["targets"].permute(0, 3, 1, 2))

    def segment(batch: Batch) -> Any:
        prompts = {"input_points": batch["points"][:, None], "input_labels": batch["point_labels"][:, None]}
        return model(pixel_values=pixels(batch), **prompts).pred_masks

    return TorchTask(model, loss, segment, lambda _, masks: {"masks": masks[:, 0].float()})


def stable_diffusion(job: FoundationJob) -> TorchTask:
    import diffusers

    with torch.device(job.device):
        model = load(diffusers.SD3Transformer2DModel.from_config(job.config), job)

    def loss(batch: Batch) -> Any:
        latents = batch["latents"].permute(0, 3, 1, 2)
        targets = batch["targets"].permute(0, 3, 1, 2)
        return mse_loss(model(latents, batch["context"], batch["pooled"], batch["timesteps"][:, 0])[0].float(), targets)

    def sample(pipeline: Any, batch: Batch) -> Any:
        prompts = {f"{side}prompt_embeds": batch[f"{side}context"] for side in ("", "negative_")}
        prompts |= {f"{side}pooled_prompt_embeds": batch[f"{side}pooled"] for side in ("", "negative_")}
        loop = {"num_inference_steps": job.spec["denoising_steps"], "guidance_scale": job.spec["guidance"]}
        return pipeline(**prompts, **loop, latents=batch["latents"].permute(0, 3, 1, 2), output_type="latent").images

    pipeline = None
    if not job.is_training:
        absent = dict.fromkeys(f"{part}{end}" for part in ("text_encoder", "tokenizer") for end in ("", "_2", "_3"))
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
        pipeline = diffusers.StableDiffusion3Pipeline(model, scheduler, vae=None, **absent)
        pipeline.set_progress_bar_config(disable=True)
    return TorchTask(
        model, loss, partial(sample, pipeline), lambda _, end: {"latents": end.permute(0, 2, 3, 1).float()}
    )


TASKS = {"bert": encoder, "encoder": encoder, "image-classifier": image_classifier, "sam": sam}
TASKS |= {"stable-diffusion": stable_diffusion} | dict.fromkeys(("gemma", "mistral", "causal-lm"), decoder)
