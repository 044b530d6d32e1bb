"""Pre-training a language model on several devices, with checkpoints and injected failures."""

from evenbench.workloads.pretrain.settings import PretrainSettings
from evenbench.workloads.pretrain.workload import Pretraining

WORKLOADS = [
    Pretraining(
        "llm-pretrain",
        "Llama or Mixtral under torchrun: MFU, scaling, checkpoints and goodput",
        "pretrain",
        PretrainSettings,
        quality_metric="loss",
        contenders=("torch", "torch-ddp", "torch-fsdp"),
        path_keys=("model",),
    )
]
