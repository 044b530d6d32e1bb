"""Loads a model of any PyTorch kind as one module, which takes tensors in a row and returns a tuple of them."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from evenbench.runners.inference_job import Call, Inputs
from evenbench.runners.inference_tools import UserError, explained

Source = dict[str, Any]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
LOADING_KEYS = ("pretrained", "checkpoint", "cache")
USUAL_TOKENS = 128
DECODER_TOKENS = 16
#: Two seconds at 16 kHz.
USUAL_SAMPLES = 32_000


class FlatModel(torch.nn.Module):
    """A module with its example's structure, and whatever in that is no tensor, built in."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        named, self.structure = pytree.tree_flatten_with_path((args, kwargs))
        self.leaves = [None if torch.is_tensor(leaf) else leaf for _, leaf in named]
        self.places = [place for place, (_, leaf) in enumerate(named) if torch.is_tensor(leaf)]
        parameters = inspect.signature(model.forward).parameters.values()
        positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.example = {_input_name(named[place][0], positional): to_host(named[place][1]) for place in self.places}
        self.is_flat = not kwargs and all(map(torch.is_tensor, args))
        for module in model.modules():
            if isinstance(module, torch.nn.TransformerEncoder):
                module.use_nested_tensor = False  # It zeroes the outputs at padded places, which no export does.
        self.half_dtype: Any = None
        self.channels_last = False

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        answer = self.answer(tensors)
        if torch.is_tensor(answer):
            return (_widened(answer),)
        return tuple(_widened(tensor) for _, tensor in _tensors_in(answer, ""))

    def answer(self, tensors: Any) -> Any:
        if self.half_dtype:
            tensors = [each.to(self.half_dtype) if each.is_floating_point() else each for each in tensors]
        if self.channels_last:
            tensors = [
                each.contiguous(memory_format=torch.channels_last) if each.dim() == 4 else each for each in tensors
            ]
        if self.is_flat:  # The general way would add a tenth to the smallest models' calls.
            return self.model(*tensors)
        leaves = list(self.leaves)
        for place, tensor in zip(self.places, tensors, strict=True):
            leaves[place] = tensor
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return self.model(*args, **kwargs)

    def convert(self, device: str, precision: str, layout: str) -> FlatModel:
        self.half_dtype = DTYPES.get(precision)
        self.channels_last = layout == "channels_last"
        # Exporters trace twice, and would pick another attention kernel with gradients than without.
        self.requires_grad_(False).to(device, self.half_dtype)
        if self.channels_last:
            self.to(memory_format=torch.channels_last)
        return self

    def output_names(self) -> list[str]:
        with torch.no_grad():
            answer = self.answer([torch.tensor(each) for each in self.example.values()])
        return [name or "output" for name, _ in _tensors_in(answer, "")]


def _tensors_in(value: Any, name: str) -> list[tuple[str, Any]]:
    """Find all of an answer's tensors, since an export that lacked one would do less work."""
    if torch.is_tensor(value):
        return [(name, value)]
    if isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, list | tuple):
        parts = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif dataclasses.is_dataclass(value):
        parts = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif value is None or isinstance(value, int | float | str) or type(value).__name__.endswith("Cache"):
        return []
    else:
        raise UserError(f"the model returns a {type(value).__name__}. Return tensors, alone or in a tuple or a dict.")
    return [found for key, part in parts for found in _tensors_in(part, f"{name}_{key}" if name else str(key))]


def to_host(tensor: Any) -> Any:
    return _widened(tensor.detach()).cpu().numpy()


def as_call(function: Any, device: str) -> Call:
    """Wrap a function of tensors. The caller switches gradients off."""

    def call_on_cpu(inputs: Inputs) -> list[Any]:
        return [output.numpy() for output in function(*map(torch.from_numpy, inputs.values()))]

    def call_on_device(inputs: Inputs) -> list[Any]:
        tensors = [torch.from_numpy(array).to(device) for array in inputs.values()]
        return [output.cpu().numpy() for output in function(*tensors)]

    return call_on_cpu if device == "cpu" else call_on_device


def import_libraries(source: Source) -> None:
    """Import what loading will, so that a parent's children need not."""
    if source["kind"] == "function":
        import_users_file(source)
    elif source["kind"] == "timm":
        importlib.import_module("timm")
    elif source["kind"] == "transformers" and not source["remote_code"]:
        _transformers_class(source)


def load_model(source: Source, device: str = "cpu") -> FlatModel:
    """`device` is the one that it will be converted to."""
    if source["kind"] == "program":
        return _exported(source, device)
    loaders = {"function": _built, "timm": _from_timm, "transformers": _from_transformers}
    return loaders[source["kind"]](source)


def import_users_file(source: Source) -> ModuleType:
    """Import it as `python FILE` would find its neighbours, and from the folder where its relative paths start."""
    path = Path(source["path"])
    if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
        return sys.modules[path.stem]
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    sys.dont_write_bytecode = True
    os.chdir(source["folder"])
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def config_of(source: Source) -> dict[str, Any]:
    return dict(json.loads(Path(source["path"], "config.json").read_bytes()))


def _built(source: Source) -> FlatModel:
    import_users_file(source)
    # This pickle is the harness's own, of what the user's function returned in this very run.
    model, args, kwargs = torch.load(source["built"], "cpu", weights_only=False)
    return FlatModel(model, args, kwargs)


def _exported(source: Source, device: str) -> FlatModel:
    try:
        program = torch.export.load(source["path"])
    except Exception as error:
        advice = "Give a file that torch.export.save wrote, and run it with the PyTorch that wrote it"
        raise UserError(f"{source['path']} can't be loaded ({explained(error)}). {advice}.") from None
    if not program.example_inputs:
        raise UserError(f"{source['path']} holds no example inputs. Save it with them.")
    example = program.example_inputs
    if any(torch.is_tensor(leaf) and leaf.device.type != device for leaf in pytree.tree_leaves(example)):
        from torch.export.passes import move_to_device_pass

        # Its graph names the device of the export wherever it makes a tensor, which `to` does not change.
        program = move_to_device_pass(program, device)
    return FlatModel(program.module(), *example)


def _from_timm(source: Source) -> FlatModel:
    import timm
    from safetensors.torch import load_file

    config = config_of(source)
    if not timm.is_model(config["architecture"]):
        raise UserError(f"timm has no architecture {config['architecture']!r}. Give torch a newer timm as a package.")
    # These would make timm fetch or unpickle other files.
    sizes = {key: value for key, value in config.get("model_args", {}).items() if not key.startswith(LOADING_KEYS)}
    model = timm.create_model(config["architecture"], **{"num_classes": config["num_classes"], **sizes})
    model.load_state_dict(load_file(Path(source["path"], "model.safetensors")))
    return FlatModel(model.eval(), (_noise(1, *config["pretrained_cfg"]["input_size"]),), {})


def _transformers_class(source: Source) -> Any:
    if not source["remote_code"]:
        os.environ["HF_HUB_OFFLINE"] = "1"  # A config can name an attention kernel on the hub, which is code.
    import transformers

    config = config_of(source)
    if source["remote_code"] and config.get("auto_map"):
        heads = [name for name in config["auto_map"] if name.startswith("AutoModel")]
        return getattr(transformers, max(heads, key=len, default="AutoModel"))
    found = getattr(transformers, (config.get("architectures") or ["AutoModel"])[0], None)
    if found is None and config.get("auto_map"):
        raise UserError("the model needs code from its repository. If you trust that, set remote_code=true.")
    return found if inspect.isclass(found) and hasattr(found, "from_pretrained") else transformers.AutoModel


def _from_transformers(source: Source) -> FlatModel:
    torch.manual_seed(0)  # For any weights that the checkpoint lacks.
    model = _transformers_class(source).from_pretrained(
        source["path"],
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=source["remote_code"],
        attn_implementation=source.get("attention"),
    )
    with contextlib.suppress(AttributeError):
        model.config.use_cache = False
    return FlatModel(model.eval(), (), _example_for(model))


def _example_for(model: Any) -> dict[str, Any]:
    """Make up a batch of one for a model of transformers."""
    config = model.config
    takes = inspect.signature(model.forward).parameters
    main = model.main_input_name
    example: dict[str, Any] = {}
    if main == "input_ids":
        text = config.get_text_config()
        length = min(USUAL_TOKENS, getattr(text, "max_position_embeddings", None) or USUAL_TOKENS)
        example |= {"input_ids": _tokens(text.vocab_size, length), "attention_mask": torch.ones(1, length).long()}
        if "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 1:
            example["token_type_ids"] = torch.zeros(1, length).long()
    if main == "pixel_values" or ("pixel_values" in takes and hasattr(config, "vision_config")):
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        size = getattr(vision, "image_size", 224)
        # DINOv2 states the size of its position table, and is run on smaller crops.
        size = 224 if config.model_type.startswith("dinov2") else size
        sides = (size, size) if isinstance(size, int) else size
        example["pixel_values"] = _noise(1, getattr(vision, "num_channels", 3), *sides)
    if main == "input_values":
        example[main] = _noise(1, USUAL_SAMPLES)
    if main == "input_features" and hasattr(config, "max_source_positions"):
        example[main] = _noise(1, config.num_mel_bins, 2 * config.max_source_positions)
    if not example:
        raise UserError(f"no {main} can be made up for {type(model).__name__}. Give FILE.py:FUNCTION with an example.")
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        example["decoder_input_ids"] = _tokens(getattr(config, "decoder", config).vocab_size, DECODER_TOKENS)
    return example | ({"use_cache": False} if "use_cache" in takes else {})


def _tokens(vocabulary: int, length: int) -> Any:
    # Special tokens lie at either end of a vocabulary.
    return torch.randint(vocabulary // 20, vocabulary * 9 // 10, (1, length), generator=torch.manual_seed(0))


def _noise(*shape: int) -> Any:
    return torch.randn(shape, generator=torch.manual_seed(0))


def _widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor


def _input_name(path: tuple[Any, ...], positional: list[str]) -> str:
    group, first, *inner = path
    name = _key_name(first)
    if group.idx == 0:
        name = positional[first.idx] if first.idx < len(positional) else f"input_{name}"
    return "_".join([name, *map(_key_name, inner)])


def _key_name(key: Any) -> str:
    return str(next(getattr(key, field) for field in ("key", "name", "idx") if hasattr(key, field)))
