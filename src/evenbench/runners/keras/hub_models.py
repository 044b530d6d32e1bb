"""KerasHub's models, built from Hugging Face's configs."""

from __future__ import annotations

from itertools import chain
from typing import Any

import keras
import keras_hub
import numpy as np
from keras_hub.src.models.stable_diffusion_3.flow_match_euler_discrete_scheduler import FlowMatchEulerDiscreteScheduler
from keras_hub.src.models.stable_diffusion_3.mmdit import MMDiT

from evenbench import trial
from evenbench.runners.foundation_job import Batch, FoundationJob, generated
from evenbench.runners.keras import weight_maps
from evenbench.runners.keras.foundation_loop import KerasTask, bert_shape, bert_task, in_float32, segmenting_task

models = keras_hub.models
ops = keras.ops


def bert(job: FoundationJob) -> KerasTask:
    model = models.BertTextClassifier(models.BertBackbone(**bert_shape(job)), job.spec["classes"], dropout=job.dropout)
    return bert_task(model, weight_maps.bert(model))


def decoder(job: FoundationJob) -> KerasTask:
    config = job.config
    names = {"vocabulary_size": "vocab_size", "num_layers": "num_hidden_layers", "hidden_dim": "hidden_size"}
    names |= {"num_query_heads": "num_attention_heads", "layer_norm_epsilon": "rms_norm_eps"}
    shape = {name: config[key] for name, key in names.items()}
    shape |= {key: config.get(key) for key in ("head_dim", "num_key_value_heads")}
    if job.architecture == "gemma":  # Its width counts the gate too.
        model = models.GemmaCausalLM(models.GemmaBackbone(**shape, intermediate_dim=2 * config["intermediate_size"]))
    else:
        shape |= {"intermediate_dim": config["intermediate_size"], "sliding_window": config.get("sliding_window")}
        wavelength = (config.get("rope_parameters") or config)["rope_theta"]
        model = models.MistralCausalLM(models.MistralBackbone(**shape, rope_max_wavelength=wavelength))
    if job.is_training:
        model.backbone.enable_lora(job.spec["lora_rank"])

    def inputs(batch: Batch) -> Any:
        return {"token_ids": batch["input_ids"], "padding_mask": 0 * batch["input_ids"] + 1}

    def generate(prompts: Batch) -> Any:
        room = np.zeros((job.batch_size, job.spec["new_tokens"]), np.int32)  # A tiny model would feel `np.pad`.
        padded = {name: np.concatenate([array, room], axis=1) for name, array in prompts.items()}
        return model.generate(padded | {"padding_mask": padded["padding_mask"] > 0}, stop_token_ids=None)["token_ids"]

    def explain(batch: Batch, sequences: Any) -> Batch:
        return generated(batch["input_ids"], sequences, model.predict_on_batch(inputs({"input_ids": sequences})))

    return KerasTask(model, getattr(weight_maps, job.architecture)(model), inputs, explain, generate)


def sam(job: FoundationJob) -> KerasTask:
    vision = job.config["vision_config"]
    decoding = job.config["mask_decoder_config"]
    side = vision["image_size"]
    channels = vision["output_channels"]
    encoder = models.ViTDetBackbone(
        *(vision[key] for key in ("hidden_size", "num_hidden_layers", "mlp_dim", "num_attention_heads")),
        global_attention_layer_indices=vision["global_attn_indexes"],
        image_shape=(side, side, 3),
        patch_size=vision["patch_size"],
        num_output_channels=channels,
        window_size=vision["window_size"],
    )
    if job.is_training:
        return KerasTask(encoder, weight_maps.image_encoder(encoder), lambda batch: batch["images"], lambda *_: {})
    prompts = in_float32(
        keras_hub.layers.SAMPromptEncoder,
        hidden_size=channels,
        image_embedding_size=(side // vision["patch_size"],) * 2,
        input_image_size=(side, side),
    )
    masks = keras_hub.layers.SAMMaskDecoder(
        hidden_size=channels,
        embedding_dim=channels,
        num_layers=decoding["num_hidden_layers"],
        intermediate_dim=decoding["mlp_dim"],
        num_heads=decoding["num_attention_heads"],
        iou_head_hidden_dim=decoding["iou_head_hidden_dim"],
    )
    model = models.SAMImageSegmenter(models.SAMBackbone(encoder, prompts, masks))
    links = weight_maps.image_encoder(encoder), weight_maps.prompt_encoder(prompts), weight_maps.mask_decoder(masks)
    return segmenting_task(model, chain(*links))


class SamplingLoop(keras.Model):
    """The guided Euler loop of KerasHub's text-to-image task, which has no entry between its encoders and its VAE."""

    def __init__(self, denoiser: Any, steps: int, guidance: float) -> None:
        super().__init__(dtype="float32")
        self.denoiser = denoiser
        self.steps = steps
        self.guidance = guidance
        self.scheduler = FlowMatchEulerDiscreteScheduler(dtype="float32")
        self.scheduler.set_sigmas(steps)
        self.built = self.scheduler.built = True

    def call(self, batch: Batch) -> Any:
        context = ops.concatenate([batch["context"], batch["negative_context"]])
        pooled = ops.concatenate([batch["pooled"], batch["negative_pooled"]])

        def denoise(step: Any, latents: Any) -> Any:
            sigma, timestep = self.scheduler.call(step, self.steps)
            inputs = {"latent": ops.concatenate([latents, latents]), "context": context, "pooled_projection": pooled}
            both = self.denoiser(inputs | {"timestep": timestep * ops.ones_like(pooled[:, :1])})
            wanted, unwanted = ops.split(ops.cast(both, "float32"), 2)
            guided = unwanted + self.guidance * (wanted - unwanted)
            return latents + (self.scheduler.call(step + 1, self.steps)[0] - sigma) * guided

        return ops.fori_loop(0, self.steps, denoise, batch["latents"])


def stable_diffusion(job: FoundationJob) -> KerasTask:
    config = job.config
    model = MMDiT(
        config["patch_size"],
        config["num_attention_heads"] * config["attention_head_dim"],
        *(config[key] for key in ("num_layers", "num_attention_heads", "pos_embed_max_size")),
        latent_shape=trial.load("latents", mmap=True).shape[1:],
        context_shape=(None, config["joint_attention_dim"]),
        pooled_projection_shape=(config["pooled_projection_dim"],),
    )
    model.position_embedding.trainable = False  # A fixed table, as in diffusers.
    model.autocast = model.timestep_embedding.autocast = False  # Half precision would round the timestep.
    if not job.is_training:
        loop = SamplingLoop(model, job.spec["denoising_steps"], job.spec["guidance"])
        return KerasTask(loop, weight_maps.denoiser(model), dict, lambda _, latents: {"latents": latents})
    names = {"latent": "latents", "context": "context", "pooled_projection": "pooled", "timestep": "timesteps"}
    return KerasTask(
        model,
        weight_maps.denoiser(model),
        lambda batch: {name: batch[column] for name, column in names.items()},
        lambda *_: {},
    )


TASKS = {"bert": bert, "sam": sam, "stable-diffusion": stable_diffusion, "gemma": decoder, "mistral": decoder}
