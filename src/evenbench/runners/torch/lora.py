"""LoRA by peft, factored as Keras does where the two are compared."""

from __future__ import annotations

from typing import Any

import peft
import torch

from evenbench.runners.foundation_job import FoundationJob

TARGETS = ("q_proj", "v_proj")
SCALE = 1


class SharedByHeads(torch.nn.Linear):
    """One B for all heads. Keras factors only a kernel's last axis, so each head has its own A."""

    def forward(self, narrow: Any) -> Any:
        return super().forward(narrow.unflatten(-1, (-1, self.in_features))).flatten(-2)


def add_lora(model: Any, job: FoundationJob) -> list[str]:
    """Add LoRA's factors to a model, load their initial weights, and return notes for its row."""
    rank = job.spec["lora_rank"]
    config = model.config
    if job.architecture == "causal-lm":
        usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(config.model_type, "all-linear")
        peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules=usual))
    else:
        heads = {"q_proj": config.num_attention_heads}
        ranks = {name: rank * heads.get(name, config.num_key_value_heads) for name in TARGETS}
        alphas = {name: SCALE * target_rank for name, target_rank in ranks.items()}
        peft.get_peft_model(
            model, peft.LoraConfig(target_modules=list(TARGETS), rank_pattern=ranks, alpha_pattern=alphas)
        )
        adapted = [module for module in model.modules() if isinstance(module, peft.tuners.lora.LoraLayer)]
        for layer in adapted:
            head = layer.out_features * rank // layer.r["default"]
            layer.lora_B["default"] = SharedByHeads(rank, head, bias=False, device=job.device)
    with torch.no_grad():
        for name, factor in model.named_parameters():
            if factor.requires_grad:
                factor.copy_(torch.from_numpy(job.weights.tensor(name, tuple(factor.shape))))
    if job.architecture == "causal-lm":
        return []
    return ["used peft with LoRA factored as in Keras: an A for each head, and one B"]
