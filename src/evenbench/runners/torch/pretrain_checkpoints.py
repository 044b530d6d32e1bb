"""Saves and restores with PyTorch's distributed checkpointing, in a folder or a bucket."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import fsspec
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from evenbench import trial

#: Written last, once every rank's part is there. A folder without it is no checkpoint.
COMPLETE_MARKER = ".metadata"
KEPT = 2


class Checkpoints:
    def __init__(self, model: Any, optimizer: Any, mark: Callable[..., None]) -> None:
        self._model = model
        self._optimizer = optimizer
        self._mark = mark
        self._root = f"{(trial.params['checkpoint_to'] or trial.job['output']).rstrip('/')}/evenbench-{trial.job['id']}"
        self._in_bucket = "://" in self._root
        self._files, self._path = fsspec.url_to_fs(self._root, skip_instance_cache=True, use_listings_cache=False)
        # A save in the background must not mix its messages with training's.
        self._group = dist.new_group(backend="gloo")
        self._pending: Any = None

    def restore(self) -> int:
        """Load the newest whole checkpoint, and return its step, or else 0."""
        newest = [max(self._complete_steps(), default=0) if dist.get_rank() == 0 else 0]
        dist.broadcast_object_list(newest, group=self._group)
        if step := newest[0]:
            state = self._state()
            reader = FsspecReader if self._in_bucket else dcp.FileSystemReader
            dcp.load(state, storage_reader=reader(f"{self._root}/{step}"), process_group=self._group)
            set_state_dict(
                self._model, self._optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
            )
        return step

    def save(self, step: int, midway: Callable[[], None]) -> None:
        """Save a checkpoint, calling `midway` when this rank's part is written and the whole is not yet complete."""
        self.wait()
        self._mark("saving", step)
        state = self._state()
        checkpoints = self

        class Writer(FsspecWriter if self._in_bucket else dcp.FileSystemWriter):  # type: ignore[misc]
            def write_data(self, plan: Any, planner: Any) -> Any:
                written = super().write_data(plan, planner)
                written.wait()
                midway()
                return written

            def finish(self, metadata: Any, results: Any) -> None:
                super().finish(metadata, results)
                checkpoints._mark("saved", step)
                checkpoints._remove(sorted(checkpoints._complete_steps())[:-KEPT])

        arguments = {"storage_writer": Writer(f"{self._root}/{step}"), "process_group": self._group}
        if trial.params["checkpoint_mode"] == "async":
            self._pending = dcp.async_save(state, **arguments)
        else:
            dcp.save(state, **arguments)
        self._mark("stalled", step, size_bytes=_size(state))

    def wait(self) -> None:
        pending = self._pending
        self._pending = None
        if pending:
            pending.result()

    def clear(self) -> None:
        self.wait()
        if dist.get_rank() == 0 and self._files.exists(self._path):
            self._files.rm(self._path, recursive=True)

    def _state(self) -> dict[str, Any]:
        return dict(zip(("model", "optimizer"), get_state_dict(self._model, self._optimizer), strict=True))

    def _complete_steps(self) -> list[int]:
        return [
            int(path.split("/")[-2]) for path in self._files.find(self._path) if path.endswith(f"/{COMPLETE_MARKER}")
        ]

    def _remove(self, steps: list[int]) -> None:
        for step in steps:
            self._files.rm_file(f"{self._path}/{step}/{COMPLETE_MARKER}")
            self._files.rm(f"{self._path}/{step}", recursive=True)


def _size(state: Any) -> int:
    if isinstance(state, dict):
        return sum(map(_size, state.values()))
    return int(state.numel() * state.element_size()) if hasattr(state, "numel") else 0
