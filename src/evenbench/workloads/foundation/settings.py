"""The parameters of the foundation workloads. Each has only those that mean something for it."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import Field, create_model

from evenbench.workloads import MAX_BATCH_SIZE, Settings
from evenbench.workloads.foundation.models import ANY, DECODERS

MODEL = "A Hugging Face id, kaggle://HANDLE or a folder"
REMOTE_CODE = "Fetch and run the Python code that comes with the model"
BY_SIZE = "By default, the size's"
FIELDS: dict[str, Any] = {
    "size": (Literal["auto", "tiny", "full"], Field("auto", description="One for the whole study")),
    "model": (str | None, Field(None, description=f"{MODEL}. By default, seeded weights")),
    "batch_size": (int | None, Field(None, ge=1, le=MAX_BATCH_SIZE, description=BY_SIZE)),
    "steps": (int | None, Field(None, ge=4, le=10**9, description=f"Of a full trial. {BY_SIZE}")),
    "sequence_length": (int | None, Field(None, ge=2, le=2**20, description=f"Of an input or a prompt. {BY_SIZE}")),
    "new_tokens": (int | None, Field(None, ge=1, le=2**16, description=BY_SIZE)),
    "denoising_steps": (int | None, Field(None, ge=2, le=1000, description=BY_SIZE)),
    "lora_rank": (int, Field(4, ge=1, le=1024)),
    "dropout": (float, Field(0.1, ge=0, lt=1)),
    "kind": (Literal["auto", "causal-lm", "encoder", "image-classifier"], Field("auto", description="How it loads")),
    "remote_code": (bool, Field(False, description=REMOTE_CODE)),
}


def settings_for(architecture: str, task: str) -> type[Settings]:
    keys = ["size", "model", "batch_size", "steps"]
    if architecture in (*DECODERS, ANY):
        keys += ["sequence_length", "lora_rank" if task == "fit" else "new_tokens"]
    keys += {
        "bert": ["sequence_length", *["dropout"] * (task == "fit")],
        "stable-diffusion": ["denoising_steps"] * (task == "predict"),
        ANY: ["kind", "remote_code"],
    }.get(architecture, [])
    name = f"{architecture} {task} settings".title().replace(" ", "").replace("-", "")
    return create_model(name, __base__=Settings, **{key: FIELDS[key] for key in keys})


class FineTuneSettings(Settings):
    model: str = Field("google-bert/bert-base-uncased", description=MODEL)
    data: str = Field("imdb", description="A CSV, TSV or JSON Lines file of texts and labels, or imdb")
    text_column: str | None = Field(None, description="By default, text or the like")
    label_column: str | None = Field(None, description="By default, label or the like")
    rows: int | None = Field(None, ge=10, description="Use a random sample of so many")
    held_out: float = Field(0.1, gt=0, lt=1, description="The share of the rows that grades")
    sequence_length: int = Field(256, ge=8, le=2**16)
    epochs: int = Field(2, ge=1, le=1000)
    steps: int | None = Field(None, ge=4, le=10**9, description="In place of epochs")
    batch_size: int = Field(32, ge=1, le=MAX_BATCH_SIZE)
    lr: float = Field(2e-5, gt=0, description="Of AdamW, constant")
    weight_decay: float = Field(0.01, ge=0)
    dropout: float = Field(0.1, ge=0, lt=1)
    grade_every: int | None = Field(None, ge=1, description="Steps between gradings; about 20 in all")
    remote_code: bool = Field(False, description=REMOTE_CODE)
