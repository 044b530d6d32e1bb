"""The parameters of the foundation workloads. Each has only those that mean something for it."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from evenbench.workloads import MAX_BATCH_SIZE, NOT_WORK, OWN_CHOICE, Settings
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
    "remote_code": (Annotated[bool, NOT_WORK], Field(False, description=REMOTE_CODE)),
}


def settings_for(architecture: str, task: str) -> type[Settings]:
    keys = ["size", "model", "batch_size", "steps"]
    if architecture in (*DECODERS, ANY):
        keys += ["sequence_length", "lora_rank" if task == "fit" else "new_tokens"]
    if architecture == "bert":
        keys += ["sequence_length", "dropout"] if task == "fit" else ["sequence_length"]
    elif architecture == "stable-diffusion" and task == "predict":
        keys.append("denoising_steps")
    elif architecture == ANY:
        keys += ["kind", "remote_code"]
    name = f"{architecture} {task} settings".title().replace(" ", "").replace("-", "")
    return create_model(name, __base__=Settings, **{key: FIELDS[key] for key in keys})


class FineTuneSettings(Settings):
    model: str = Field("google-bert/bert-base-uncased", description=MODEL)
    data: str = Field("imdb", description="A CSV, TSV or JSON Lines file of texts and labels, or imdb")
    text_column: str | None = Field(None, description="By default, text or the like")
    label_column: str | None = Field(None, description="By default, label or the like")
    rows: int | None = Field(None, ge=10, description="Use a random sample of so many")
    held_out: float = Field(0.1, gt=0, lt=1, description="The share of the rows that grades")
    sequence_length: Annotated[int, OWN_CHOICE] = Field(256, ge=8, le=2**16)
    epochs: Annotated[int, OWN_CHOICE] = Field(2, ge=1, le=1000)
    steps: Annotated[int | None, OWN_CHOICE] = Field(None, ge=4, le=10**9, description="In place of epochs")
    batch_size: Annotated[int, OWN_CHOICE] = Field(32, ge=1, le=MAX_BATCH_SIZE)
    lr: Annotated[float, OWN_CHOICE] = Field(2e-5, gt=0, description="Of AdamW, constant")
    weight_decay: Annotated[float, OWN_CHOICE] = Field(0.01, ge=0)
    dropout: Annotated[float, OWN_CHOICE] = Field(0.1, ge=0, lt=1)
    grade_every: Annotated[int | None, NOT_WORK] = Field(
        None, ge=1, description="Steps between gradings; about 20 in all"
    )
    remote_code: Annotated[bool, NOT_WORK, OWN_CHOICE] = Field(False, description=REMOTE_CODE)
