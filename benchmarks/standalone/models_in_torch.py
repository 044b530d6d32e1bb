"""The suite's models as the manuals of transformers, diffusers and peft use them. It shares no code with the runner."""

import itertools
import sys

import torch
import transformers
from torch.nn.functional import mse_loss

from evenbench import trial

SPEC = trial.job["spec"]
ARCHITECTURE, IS_TRAINING = SPEC["architecture"], SPEC["task"] == "fit"
torch.set_flush_denormal(True)
x = {name: torch.from_numpy(trial.load(name)[: SPEC["batch_size"]]) for name in SPEC["columns"]}
x = {name: one if one.is_floating_point() else one.long() for name, one in x.items()}
x = {name: one.permute(0, 3, 1, 2).contiguous() if one.ndim == 4 else one for name, one in x.items()}
config = None if ARCHITECTURE == "stable-diffusion" else transformers.AutoConfig.for_model(**SPEC["config"])


def bert():
    config.hidden_act = "gelu_pytorch_tanh"
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    inputs = {name: x[name] for name in ("input_ids", "attention_mask")}
    return model, lambda: model(**inputs, labels=x["targets"]).loss, lambda: model(**inputs).logits


def sam():
    model = transformers.SamModel(config)

    def segment():
        return model(x["images"], input_points=x["points"][:, None], input_labels=x["point_labels"][:, None])

    return model, lambda: mse_loss(model.vision_encoder(x["images"])[0], x["targets"]), segment


def decoder():
    import peft

    model = transformers.AutoModelForCausalLM.from_config(config)
    if IS_TRAINING:
        model = peft.get_peft_model(model, peft.LoraConfig(r=SPEC["lora_rank"], target_modules=["q_proj", "v_proj"]))
    words, cache = x["input_ids"], {"cache_implementation": "static"} if "compile" in sys.argv else {}
    settings = {"max_new_tokens": SPEC.get("new_tokens"), "eos_token_id": None, "pad_token_id": 0, **cache}
    return (
        model,
        lambda: model(input_ids=words, labels=words, use_cache=False).loss,
        lambda: model.generate(words, attention_mask=torch.ones_like(words), do_sample=False, **settings),
    )


def stable_diffusion():
    import diffusers

    model = diffusers.SD3Transformer2DModel.from_config(SPEC["config"])
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0)
    pipeline = diffusers.StableDiffusion3Pipeline(model, scheduler, *[None] * 7)
    pipeline.set_progress_bar_config(disable=True)

    def loss():
        return mse_loss(model(x["latents"], x["context"], x["pooled"], x["timesteps"][:, 0]).sample, x["targets"])

    def sample():
        return pipeline(
            prompt_embeds=x["context"],
            pooled_prompt_embeds=x["pooled"],
            negative_prompt_embeds=x["negative_context"],
            negative_pooled_prompt_embeds=x["negative_pooled"],
            latents=x["latents"],
            num_inference_steps=SPEC["denoising_steps"],
            output_type="latent",
        )

    return model, loss, sample


model, loss, infer = {"bert": bert, "sam": sam, "stable-diffusion": stable_diffusion}.get(ARCHITECTURE, decoder)()
if "compile" in sys.argv:
    compiled = model.vision_encoder if ARCHITECTURE == "sam" and IS_TRAINING else model
    compiled.forward = torch.compile(compiled.forward)
model.train(IS_TRAINING)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in trial.steps(itertools.count(), sync=lambda: None):
    if IS_TRAINING:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    else:
        with torch.no_grad():
            infer()
