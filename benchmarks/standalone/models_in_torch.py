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
data = {name: torch.from_numpy(trial.load(name)) for name in SPEC["columns"]}
data = {name: one if one.is_floating_point() else one.long() for name, one in data.items()}
data = {name: one.permute(0, 3, 1, 2).contiguous() if one.ndim == 4 else one for name, one in data.items()}
data = {name: one.numpy() for name, one in data.items()}
ORDER, BATCH = trial.load("order")[0], SPEC["batch_size"]
BATCHES = ORDER[: len(ORDER) // BATCH * BATCH].reshape(-1, BATCH)
#: The current batch.
x = {}
config = None if ARCHITECTURE == "stable-diffusion" else transformers.AutoConfig.for_model(**SPEC["config"])


def bert():
    config.hidden_act = "gelu_pytorch_tanh"
    model = transformers.AutoModelForSequenceClassification.from_config(config)

    def classify(**labels):
        return model(input_ids=x["input_ids"], attention_mask=x["attention_mask"], **labels)

    return model, lambda: classify(labels=x["targets"]).loss, lambda: classify().logits


def sam():
    model = transformers.SamModel(config)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    def pixels():
        return (x["images"] - mean).div_(deviation)

    def segment():
        return model(pixels(), input_points=x["points"][:, None], input_labels=x["point_labels"][:, None])

    return model, lambda: mse_loss(model.vision_encoder(pixels())[0], x["targets"]), segment


def decoder():
    import peft

    model = transformers.AutoModelForCausalLM.from_config(config)
    if IS_TRAINING:
        model = peft.get_peft_model(model, peft.LoraConfig(r=SPEC["lora_rank"], target_modules=["q_proj", "v_proj"]))
    cache = {"cache_implementation": "static"} if "compile" in sys.argv else {}
    settings = {"max_new_tokens": SPEC.get("new_tokens"), "eos_token_id": None, "pad_token_id": 0, **cache}
    settings["do_sample"] = False
    return (
        model,
        lambda: model(input_ids=x["input_ids"], labels=x["input_ids"], use_cache=False).loss,
        lambda: model.generate(x["input_ids"], attention_mask=torch.ones_like(x["input_ids"]), **settings),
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
for rows in trial.steps(itertools.cycle(BATCHES), sync=lambda: None):
    x.update({name: torch.from_numpy(column.take(rows, axis=0)) for name, column in data.items()})
    if IS_TRAINING:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    else:
        with torch.no_grad():
            infer()
