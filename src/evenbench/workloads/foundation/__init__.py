"""Foundation models, fitted and run: the Keras 3 suite, any Hugging Face model, and fine-tuning an encoder."""

from evenbench.workloads.foundation.finetuning import FineTuning
from evenbench.workloads.foundation.models import ANY, ARCHITECTURES
from evenbench.workloads.foundation.settings import FineTuneSettings, settings_for
from evenbench.workloads.foundation.workload import Foundation

NATIVE = ("torch", "torch-compile")
EVERYONE = (*NATIVE, "keras-jax", "keras-tensorflow", "keras-torch", "keras2")
SUMMARIES = {
    "bert": ("BERT base as a classifier, all of it trained", "BERT base: class scores"),
    "sam": ("Segment Anything's image encoder, trained", "Segment Anything: masks from two points"),
    "stable-diffusion": ("Stable Diffusion 3 Medium's denoiser, trained", "Stable Diffusion 3 Medium's sampling loop"),
    "gemma": ("Gemma 7B, trained with LoRA", "Gemma 7B, generating greedily"),
    "mistral": ("Mistral 7B, trained with LoRA", "Mistral 7B, generating greedily"),
    ANY: ("Your Hugging Face model, trained: give `model`", "Your Hugging Face model, run: give `model`"),
}

WORKLOADS = [
    *(
        Foundation(
            f"{architecture}-{task}",
            summary,
            "foundation",
            settings_for(architecture, task),
            contenders=EVERYONE if architecture in ARCHITECTURES else NATIVE,
            path_keys=("model",),
            group="keras-suite" if architecture in ARCHITECTURES else None,
        )
        for architecture, summaries in SUMMARIES.items()
        for task, summary in zip(("fit", "predict"), summaries, strict=True)
    ),
    FineTuning(
        "bert-finetune",
        "A pretrained encoder on labelled text, graded on held-out rows",
        "foundation",
        FineTuneSettings,
        {"target": 0.9},
        contenders=("torch",),
        path_keys=("data", "model"),
    ),
]
