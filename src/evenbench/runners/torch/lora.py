"""LoRA by peft, factored as Keras does where the two are compared."""

from __future__ import annotations

from typing import Any

import peft
import torch

from evenbench.runners.foundation_job import FoundationJob

TARGETS = ("q_proj", "v_proj")
SCALE = 1


class SharedByHeads(torch.nn.Linear):
    """Keras factors only a kernel's last axis, so each head has its own A, and all share one B."""

    def forward(self, narrow: Any) -> Any:
        return super().forward(narrow.unflatten(-1, (-1, self.in_features))).flatten(-2)


def add_lora(model: Any, job: FoundationJob) -> list[str]:
    """Return notes for its row."""
    rank, config = job.spec["lora_rank"], model.config
    if job.architecture == "causal-lm":
        usual = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(config.model_type, "all-linear")
        peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules=usual))
    else:
        heads = {"q_proj": config.num_attention_heads}
        ranks = {name: rank * heads.get(name, config.num_key_value_heads) for name in TARGETS}
        alphas = {name: SCALE * own for name, own in ranks.items()}
        peft.get_peft_model(
            model, peft.LoraConfig(target_modules=list(TARGETS), rank_pattern=ranks, alpha_pattern=alphas)
        )
        for layer in [one for one in model.modules() if isinstance(one, peft.tuners.lora.LoraLayer)]:
            head = layer.out_features * rank // layer.r["default"]
            layer.lora_B["default"] = SharedByHeads(rank, head, bias=False, device=job.device)
    with torch.no_grad():
        for name, factor in model.named_parameters():
            if factor.requires_grad:
                factor.copy_(torch.from_numpy(job.weights.tensor(name, tuple(factor.shape))))
    return ["used peft with LoRA factored as in Keras: an A for each head, and one B"] * (
        job.architecture != "causal-lm"
    )
