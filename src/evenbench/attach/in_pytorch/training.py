"""Finds the steps of a PyTorch script: a step ends when each of its optimisers has updated the weights."""

from __future__ import annotations

import functools
import math
import random
import sys
import weakref
import zlib
from typing import Any, Callable

import torch
from torch import nn

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.in_pytorch import compiler
from evenbench.attach.in_pytorch.by_hand import ByHand
from evenbench.attach.in_pytorch.compiler import is_compiling, untraced
from evenbench.attach.in_pytorch.model import Model, optimizer_settings, steps_counted_by, tensors_of

journal = trial.journal
FOLLOWS_UPDATES_BY_HAND: bool = trial.job.get("updates_by_hand", False)


class Training:
    def __init__(self) -> None:
        self.known: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.when_training_shows: list[Callable[[], Any]] = []
        self.has_begun = False
        self.trained: list[Any] = []
        self.trained_ids: set[int] = set()
        #: The optimisers that have stepped in this step, by id, and how many calls of `step` are open.
        self.stepped: dict[int, Any] = {}
        self.depth = 0
        #: One optimiser may only wrap another, as ZeRO's does. The names are of those that do the work.
        self.innermost: Any = None
        self.kinds: set[str] = set()
        self.steps = 0
        self.updates = 0
        #: Is called for every module until the model has been seen.
        self.search: Any = None
        self.has_seen_model = False
        self.has_gradients = False
        self.evaluated_after = -2
        self.autocast: str | None = None
        self.precision: str | None = None
        self.unscaled_loss: Any = None
        self.workers: set[tuple[int, bool]] = set()
        #: The limits to which this step's gradients were clipped.
        self.clipping: set[float] = set()
        #: The optimiser's own count of steps, and how often that has gone back.
        self.optimizers_count = 0.0
        self.restarts = 0
        self.by_hand: ByHand | None = None

    @property
    def optimizers(self) -> list[Any]:
        return list(self.known.values())

    @functools.cached_property
    def model(self) -> Model:
        return Model(self.trained)

    # The beginning.

    def on_new_optimizer(self, optimizer: Any) -> None:
        self.known[id(optimizer)] = optimizer
        if self.has_begun and journal.is_kept and self.trained_ids.isdisjoint(map(id, tensors_of([optimizer]))):
            self.has_seen_model = False  # A later model, as in cross-validation, has batches to note too.
        for callback in self.when_training_shows:
            callback()
        if self.search is None and not self.has_seen_model:
            compiler.allow_global_hooks()
            self.search = nn.modules.module.register_module_forward_pre_hook(_on_any_module)

    def on_any_module(self, module: Any, inputs: Any) -> None:
        """Begin at the first call, with gradients, of a module that holds trained tensors."""
        if trial.has_begun() and trial._loop().step:  # The script's own loop does not train, and must not pay for this.
            self.end_search()
            return
        if not torch.is_grad_enabled():
            return
        trained = set(map(id, tensors_of(self.optimizers)))
        if any(id(tensor) in trained for tensor in module.parameters()):
            if any(map(nn.parameter.is_lazy, module.parameters())):
                return
            self.end_search()
            self.begin()
            is_wanted = journal.is_kept or FOLLOWS_UPDATES_BY_HAND
            if is_wanted and getattr(module, "_compiled_call_impl", True) is None:
                _watch_calls(module)
                if inputs:  # This hook is not shown named arguments.
                    self.on_model_call(inputs)

    def on_compiling(self) -> None:
        """Leave before a compiled function is traced, or it would be compiled again once the search has ended."""
        if self.search is not None and torch.is_grad_enabled():
            self.end_search()
            self.begin()

    def end_search(self) -> None:
        self.has_seen_model = True
        if self.search is not None:
            self.search.remove()
            self.search = None

    def begin(self) -> None:
        if self.has_begun:
            return
        self.has_begun = True
        self.trained = tensors_of(self.optimizers)
        self.trained_ids = set(map(id, self.trained))
        attached = loop.current()
        if loop.is_scripts_own() or attached.begun:
            return
        attached.example = next((tensor for tensor in self.trained if tensor.is_cuda), self.trained[0])
        attached.gradient_norm = self.gradient_norm
        is_flat = any(
            hasattr(tensor, "_is_flat_param") or hasattr(tensor, "_fsdp_flattened") for tensor in self.trained
        )
        if is_flat:
            trial.describe(weights_hidden="are cut into flat shards, as FSDP 1 does")
        loop.begin(None if is_flat else lambda: self.model.weights, _synchroniser(self.trained))

    # Within a step.

    def on_model_call(self, inputs: Any) -> None:
        # Activation checkpointing calls it again during the backward pass.
        if torch.is_grad_enabled() and torch._C._current_graph_task_id() == -1:
            self.look_for_update_by_hand()
            loop.start_clock()
            loop.note_batch(inputs)

    def on_backward(self, losses: Any) -> None:
        loss = losses[0] if isinstance(losses, (list, tuple)) else losses
        if torch._C._current_graph_task_id() != -1 or not isinstance(loss, torch.Tensor):
            return
        if not self.known:
            self.on_backward_by_hand(loss)
        if not self.known:
            return
        self.look_for_update_by_hand()
        self.begin()
        loop.start_clock()
        self.has_gradients = True
        if self.unscaled_loss is not None:
            loss, self.unscaled_loss = self.unscaled_loss, None
        if journal.is_kept and loss.numel() == 1:
            # It is read at the next pause, by when a CUDA graph has used its memory again.
            journal.note_loss(loss.detach().clone() if loss.is_cuda else loss.detach())

    def on_mode(self, module: Any, is_training: bool) -> None:
        """Keep evaluation between two steps off the clock, unless it is a part of every step."""
        self.look_for_update_by_hand()
        if is_training:
            loop.start_clock()
        elif not self.has_gradients and id(next(module.parameters(), None)) in self.trained_ids:
            if self.steps > self.evaluated_after + 1:
                loop.stop_clock()
            self.evaluated_after = self.steps

    def before_update(self, optimizer: Any) -> None:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            loop.give_up("captures its optimiser's step in a CUDA graph, whose replays can't be seen")
        self.depth += 1
        self.innermost = optimizer
        if id(optimizer) not in self.known:  # A copy, which no constructor made.
            self.on_new_optimizer(optimizer)
        self.begin()
        if self.depth == 1 and id(optimizer) in self.stepped:
            self.end_step()

    def after_update(self, optimizer: Any) -> None:
        self.depth -= 1
        self.updates += 1
        self.stepped[id(optimizer)] = optimizer
        if optimizer is self.innermost:
            self.kinds.add(type(optimizer).__name__)
        if not self.depth and len(self.stepped) >= len(self.known):
            self.end_step()

    def on_skipped_update(self, optimizer: Any) -> None:
        """Count a step that a loss scaler left out, since its batch is used up."""
        self.before_update(optimizer)
        if journal.is_kept:
            journal.row["skipped"] = True
        self.after_update(optimizer)

    def end_step(self) -> None:
        if self.search is not None and self.steps:
            self.end_search()
        if journal.is_kept:
            self.note_step()
        self.stepped = {}
        self.kinds = set()
        self.innermost = None
        self.has_gradients = False
        self.steps += 1
        for callback in after_each_step:
            callback(self.steps)
        if not loop.is_scripts_own():
            loop.step_done()

    def end_open_step(self) -> None:
        """Count the last step, which no later one closed, where an optimiser stayed idle."""
        self.look_for_update_by_hand()
        if self.stepped and not self.depth:
            self.end_step()

    def note_step(self) -> None:
        self.precision = self.precision or self.model.precision()
        settings = {**optimizer_settings(list(self.stepped.values())), **self.model.settings()}
        settings["precision"] = self.autocast or self.precision
        settings["optimiser"] = sorted(self.kinds)
        settings["clipping"] = sorted(self.clipping)
        self.clipping = set()
        count = steps_counted_by(next(iter(self.stepped.values()))) if len(self.known) == 1 else None
        if count is not None:
            self.restarts += count < self.optimizers_count
            self.optimizers_count = count
            settings["restarts"] = self.restarts
        settings["workers"] = sorted(self.workers)
        settings["sequence_first"] = self.model.has_sequence_first
        journal.note_settings(settings)
        journal.row["dice"] = _dice(self.trained[0].device)
        journal.row["python_dice"] = _python_dice()

    def gradient_norm(self) -> float | None:
        """Return the last gradient's length, which Adam's updates don't show."""
        optimizers = self.optimizers
        if len(optimizers) != 1 or loop.current().finished:
            return None
        if optimizers[0].defaults.get("nesterov"):  # Which may add the momentum to the gradients in place.
            return None
        gradients = [tensor.grad for tensor in self.trained if tensor.grad is not None]
        if any(type(gradient) is not torch.Tensor or gradient.is_sparse for gradient in gradients):
            return None
        norm = math.hypot(*(float(torch.linalg.vector_norm(gradient)) for gradient in gradients))
        return norm if 0 < norm < math.inf else None

    # A loop with no optimiser.

    def on_backward_by_hand(self, loss: Any) -> None:
        """Gradients alone are no training. Once they prove to be, the trial starts again and follows the updates."""
        if self.by_hand is None:
            self.by_hand = ByHand(loss)
            if FOLLOWS_UPDATES_BY_HAND:
                self.on_new_optimizer(self.by_hand)
        elif not loop.is_scripts_own() and not loop.current().begun and self.by_hand.has_updated():
            trial.describe(updates_by_hand=True)
            loop.give_up("updates its weights without a torch.optim optimiser")

    def look_for_update_by_hand(self) -> None:
        if FOLLOWS_UPDATES_BY_HAND and self.by_hand and self.has_gradients and self.by_hand.has_updated():
            self.stepped[id(self.by_hand)] = self.by_hand
            self.end_step()
            self.by_hand.remember()


training = Training()
#: Each gets the number of the step that has just ended.
after_each_step: list[Callable[[int], Any]] = []
_any_module = untraced(training.on_any_module)
_model_call = untraced(training.on_model_call)


def _on_any_module(module: Any, inputs: Any) -> None:
    if not is_compiling():
        _any_module(module, inputs)


def _watch_calls(module: Any) -> None:
    """See the model's inputs. Unlike a hook, this attribute is left out of copies, pickles, exports and traces."""
    reference = weakref.ref(module)

    def call(*arguments: Any, **named: Any) -> Any:
        if not is_compiling():
            _model_call({"inputs": arguments, **dict(sorted(named.items(), key=_inputs_first))})
        model: Any = reference()
        return model._call_impl(*arguments, **named)

    compiler.leave_untraced(call)
    object.__setattr__(module, "_compiled_call_impl", call)


def _inputs_first(item: tuple[str, Any]) -> tuple[bool, str]:
    return not item[0].startswith(("input", "pixel")), item[0]


def _synchroniser(trained: list[Any]) -> Callable[[], Any]:
    """A model may lie on several GPUs, or keep its first tensor on the host."""
    gpus = {tensor.device for tensor in trained if tensor.is_cuda}
    if gpus:
        return lambda: [torch.cuda.synchronize(gpu) for gpu in gpus]
    device = trained[0].device
    wait: Callable[[], Any] = getattr(getattr(torch, device.type, None), "synchronize", bool)
    return wait


def _dice(device: Any) -> int:
    """Digest the state of the random numbers, by which two runs are seen to have drawn equally many."""
    digest = zlib.crc32(torch.get_rng_state()[:64].numpy())
    return zlib.crc32(torch.cuda.get_rng_state(device).numpy(), digest) if device.type == "cuda" else digest


def _python_dice() -> int:
    state = random.getstate()[1]
    numbers = [state[0], state[-1]]
    if "numpy.random" in sys.modules:
        of_numpy = sys.modules["numpy.random"].get_state(legacy=False)["state"]
        numbers += [of_numpy["key"][0], of_numpy["pos"]] if "key" in of_numpy else []
    return hash(tuple(map(int, numbers))) % 2**32
