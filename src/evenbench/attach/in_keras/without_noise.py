"""For a check trial: switches dropout, noise and augmentation off, and notes what the script had asked for."""

from __future__ import annotations

import sys
from typing import Any

from evenbench.attach import loop
from evenbench.attach.in_keras import wrapping

NOISY_LAYERS = ("Random", "Gaussian", "AlphaDropout", "AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment")
#: They are called random, but learn or project in the same way at every step.
STEADY_LAYERS = {"RandomFourierFeatures"}
NO_SETTINGS = {"name", "seed", "dtype", "trainable", "data_format", "batch_input_shape"}

_rates: set[float] = set()
_layers: set[str] = set()


def install(keras: Any) -> None:
    # Recurrent cells and attention drop out through this function too.
    if wrapping.is_keras_3(keras):
        wrapping.wrap(wrapping.private(keras, "backend").random, "dropout", _no_dropout)
    elif hasattr(wrapping.private(keras, "backend"), "RandomGenerator"):
        wrapping.wrap(wrapping.private(keras, "backend").RandomGenerator, "dropout", _no_dropout_method)
    # Keras 3 would hand the `training` of a `__call__` on to the layers that follow. Keras 2 inspects `call`.
    method = "call" if wrapping.is_keras_3(keras) else "__call__"
    for name, layer in vars(keras.layers).items():
        if name.startswith(NOISY_LAYERS) and name not in STEADY_LAYERS and isinstance(layer, type):
            wrapping.wrap(layer, method, _as_in_evaluation)


def note_what_was_drawn() -> None:
    """Note all that was asked for so far, since a compiled step asks only while it is traced."""
    loop.note_settings(dropout_drawn=sorted(_rates), randomness=sorted(_layers))


def _no_dropout(_: Any, inputs: Any, rate: Any, *arguments: Any, **named: Any) -> Any:
    if isinstance(rate, (int, float)) and rate:
        _rates.add(float(rate))
        jax_hooks = sys.modules.get("evenbench.attach.in_jax.training")
        if jax_hooks and wrapping.is_outermost():  # They count a script's own loop on that backend.
            jax_hooks.training.seen.setdefault("dropout", set()).add(float(rate))
    return inputs


def _no_dropout_method(dropout: Any, _: Any, *arguments: Any, **named: Any) -> Any:
    return _no_dropout(dropout, *arguments, **named)


def _as_in_evaluation(call: Any, layer: Any, *arguments: Any, **named: Any) -> Any:
    asked = arguments[1] if len(arguments) > 1 else named.get("training")
    if asked is not False:
        settings = ", ".join(f"{key}={value}" for key, value in layer.get_config().items() if key not in NO_SETTINGS)
        _layers.add(f"{type(layer).__name__}({settings})")
    return call(layer, *arguments[:1], **{**named, "training": False})
