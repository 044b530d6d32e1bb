"""A declared net as a PyTorch module."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from evenbench.runners.net_job import NORM_EPSILON, NORM_KEPT, walk

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
LSTM_NAMES = {"weight": "weight_ih_l0", "recurrent": "weight_hh_l0", "bias": "bias_ih_l0"}
# `Lstm` casts its weights at each call, as autocast does, so they can't stay in cuDNN's own buffer.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


class RbmModule(nn.Module):
    def __init__(self, visible: int, hidden: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(hidden, visible))
        self.bias = nn.Parameter(torch.empty(hidden))
        self.visible_bias = nn.Parameter(torch.empty(visible))

    def forward(self, visible: Any, noise: Any = None) -> Any:
        """Reconstruct or, given random numbers, return the loss whose gradient is contrastive divergence."""
        field = functional.linear(visible, self.weight, self.bias)
        with torch.no_grad():
            hidden = field.sigmoid() if noise is None else (field.sigmoid() > noise).to(field.dtype)
            rebuilt = torch.addmm(self.visible_bias, hidden, self.weight).sigmoid()
        if noise is None:
            return rebuilt
        gaps = functional.softplus(functional.linear(rebuilt, self.weight, self.bias)) - functional.softplus(field)
        return (gaps.sum(1) + (rebuilt - visible) @ self.visible_bias).mean()


class ThinningConv(nn.Conv2d):
    """A strided 1×1 convolution. Below 16 channels, oneDNN's own writes past its buffer, and hangs or miscounts."""

    def forward(self, x: Any) -> Any:
        return functional.conv2d(x[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias)


class Lstm(nn.LSTM):
    """One layer that keeps to bfloat16. Under any autocast, cuDNN's would compute in float16, with no loss scale."""

    def forward(self, x: Any) -> Any:
        if x.is_cuda and torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16:
            return self.in_bfloat16(x)
        return super().forward(x)

    def in_bfloat16(self, x: Any) -> Any:
        weights = [tensor.bfloat16() for tensor in self.all_weights[0]]
        zeros = weights[0].new_zeros(1, len(x), self.hidden_size)
        settings = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": True}
        with torch.autocast(x.device.type, enabled=False):
            return torch.lstm(x.bfloat16(), (zeros, zeros), weights, train=self.training, **settings)


def build_layer(layer: dict[str, Any]) -> Any:
    inputs = layer["input_shape"][-1]
    size = layer["size"]
    before = [pads[0] for pads in layer["padding"]]
    pool = {"kernel_size": layer["kernel"], "stride": layer["stride"], "padding": before, "ceil_mode": layer["is_same"]}
    match layer["kind"]:
        case "dense":
            return nn.Linear(inputs, size, layer["bias"])
        case "conv" if layer["kernel"] == 1 < layer["stride"] and inputs < 16 and not any(before):
            return ThinningConv(inputs, size, 1, layer["stride"], bias=layer["bias"])
        case "conv":
            return nn.Conv2d(inputs, size, layer["kernel"], layer["stride"], before, bias=layer["bias"])
        case "maxpool":
            return nn.MaxPool2d(**pool)
        case "avgpool":
            return nn.AvgPool2d(**pool, count_include_pad=False)
        case "batchnorm":
            batch_norm = nn.BatchNorm2d if len(layer["input_shape"]) > 1 else nn.BatchNorm1d
            return batch_norm(inputs, NORM_EPSILON, 1 - NORM_KEPT)
        case "lrn":
            return nn.LocalResponseNorm(size, layer["alpha"], layer["beta"], layer["k"])
        case "dropout":
            return nn.Dropout(layer["rate"])
        case "embedding":
            return nn.Embedding(layer["vocabulary"], size)
        case "lstm":
            lstm = Lstm(inputs, size, batch_first=True)
            lstm.bias_hh_l0.requires_grad_(False).zero_()  # Two trained biases would move their sum twice as far.
            return lstm
        case "rbm":
            return RbmModule(inputs, size)
        case "flatten" | "reshape" | "add":
            return nn.Identity()
    return ACTIVATIONS[layer["kind"]]()


class Net(nn.Module):
    """A declared net. Images are NCHW in here and lie in memory as NHWC, so changing between the two is a view."""

    def __init__(self, layers: list[dict[str, Any]], weights: dict[str, Any], device: Any) -> None:
        super().__init__()
        self.layers = layers
        self.parts = nn.ModuleDict({layer["name"]: build_layer(layer) for layer in layers})
        reads = [name for layer in layers for name in layer["inputs"]]
        for layer in layers:
            source = layer["inputs"][0]
            # In place, where neither another layer nor the source's own gradient needs the values.
            if layer["kind"] == "relu" and source.startswith(("dense", "conv", "batchnorm")):
                self.parts[layer["name"]].inplace = reads.count(source) == 1
        for name, tensor in self.named_weights().items():
            tensor.copy_(torch.as_tensor(weights[name]))
        self.to(device, memory_format=torch.channels_last)

    def named_weights(self) -> dict[str, Any]:
        """Return views of its tensors, in the harness's names and layouts."""
        views = {}
        for layer in self.layers:
            for part in layer["tensors"]:
                attribute = LSTM_NAMES[part] if layer["kind"] == "lstm" else part
                tensor = getattr(self.parts[layer["name"]], attribute).detach()
                if tensor.ndim == 4:
                    tensor = tensor.permute(2, 3, 1, 0)
                elif layer["kind"] != "embedding":
                    tensor = tensor.t()
                views[f"{layer['name']}.{part}"] = tensor
        return views

    def forward(self, batch: Any, noise: Any = None) -> Any:
        def apply(layer: dict[str, Any], x: Any, other: Any = None) -> Any:
            part = self.parts[layer["name"]]
            match layer["kind"]:
                case "flatten" | "reshape":
                    return (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).reshape(-1, *layer["output_shape"])
                case "add":
                    return x + other
                case "lstm":
                    return part(x)[0] if layer["output_shape"][1:] else part(x)[0][:, -1]
                case "rbm":
                    return part(x, noise)
                case "conv":
                    # PyTorch pads both sides alike.
                    extra = [after - before for before, after in layer["padding"]]
                    if any(extra):
                        return part(functional.pad(x, (0, extra[1], 0, extra[0])))
            return part(x)

        return walk(self.layers, apply, batch.permute(0, 3, 1, 2) if batch.ndim == 4 else batch)
