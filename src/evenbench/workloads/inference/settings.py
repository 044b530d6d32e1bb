"""The parameters of `infer`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from evenbench.workloads import MAX_BATCH_SIZE, NOT_WORK, Settings


class InferenceSettings(Settings):
    model: str | None = Field(
        None, description="A Hugging Face or timm id, such a folder, FILE.onnx, FILE.pt2 or FILE.py:FUNCTION"
    )
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE, description="By default, the example's, or 1")
    sequence_length: int | None = Field(None, ge=2, le=2**24, description="In tokens or samples of sound")
    shapes: Literal["any", "fixed"] = Field("any", description="`fixed` exports and checks for this one shape")
    data: str | None = Field(None, description="Your inputs: arrays, texts, or a folder of images or recordings")
    text_column: str | None = None
    label_column: str | None = None
    layout: Annotated[Literal["auto", "usual", "channels_last"], NOT_WORK] = Field(
        "auto", description="Of PyTorch's images"
    )
    autotune: Annotated[bool, NOT_WORK] = Field(False, description="Let Inductor time kernels as it compiles")
    remote_code: Annotated[bool, NOT_WORK] = Field(
        False, description="Fetch and run the code that comes with the model"
    )
