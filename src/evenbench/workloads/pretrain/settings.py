"""The parameters of `llm-pretrain`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from evenbench.workloads import NOT_WORK, Duration, Settings


class PretrainSettings(Settings):
    model: str = Field("llama-tiny", description="A built-in name, or a config.json")
    steps: int = Field(40, ge=3, le=1_000_000)
    batch_size: int = Field(8, ge=1, le=2**20, description="Sequences in one step of the whole job")
    sequence_length: int = Field(64, ge=2, le=2**24)
    lr: float = Field(3e-4, gt=0, description="Of AdamW")

    devices: Annotated[int, NOT_WORK] = Field(
        2, ge=1, le=100_000, description="Of a parallel layout, on all nodes together"
    )
    micro_batch_size: Annotated[int | None, NOT_WORK] = Field(
        None, ge=1, description="By default, a device's whole share of the batch"
    )
    shard_devices: Annotated[int | None, NOT_WORK] = Field(
        None, ge=1, description="FSDP shards over so many, and replicates the groups"
    )
    layers_per_unit: Annotated[int, NOT_WORK] = Field(1, ge=1, description="FSDP gathers so many layers at once")
    recompute: Annotated[bool, NOT_WORK] = Field(False, description="Keep no activations inside a layer")

    checkpoint_every: Annotated[int | None, NOT_WORK] = Field(None, ge=1, description="In steps")
    checkpoint_mode: Annotated[Literal["blocking", "async"], NOT_WORK] = "blocking"
    checkpoint_to: Annotated[str | None, NOT_WORK] = Field(
        None, description="A folder, s3:// or gs://; by default in the run's folder"
    )

    faults: list[dict[str, int]] = Field(
        [], description="Each {kill: STEP}, {hang: …} or {kill_in_save: …}, and a rank"
    )
    fail_every: Duration | None = Field(
        None, description="Kill a worker at random, after this much training on average"
    )
    hang_timeout: Annotated[Duration, NOT_WORK] = Field(
        120, description="A worker ends itself after so long in one step or save"
    )
    max_restarts: Annotated[int, NOT_WORK] = Field(20, ge=0, le=10_000)
