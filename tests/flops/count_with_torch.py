"""Counts the FLOPs of transformers' own models with PyTorch's counter, on the meta device, and without evenbench.

It reads a line of JSON for each model, with its `config` and a `length`, and prints a line with its `flops` and the
config as transformers would have `saved` it.

The counter sees what the plain implementation computes, which is more than the model needs in three places. They are
worked out apart, from the model's own masks and modules.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode
from transformers import masking_utils

DELTA_NET_CHUNK = 64
plain_mask = masking_utils.eager_mask


def labelled_mask(*args, local_size=None, **kwargs):
    """Note on a mask how many keys it lets a token see, since on the meta device it has no values."""
    mask = plain_mask(*args, local_size=local_size, **kwargs)
    if mask is not None:
        mask.window = local_size
    return mask


def needless(module, counts, window, length):
    """Return the FLOPs among a module's `counts` that the model does not need."""
    name = type(module).__name__
    if window:  # The scores of keys that the mask hides.
        return counts[torch.ops.aten.bmm] * max(0, length - window) // length
    if name.endswith("RotaryEmbedding"):  # A table of angles.
        return sum(counts.values())
    if name == "Llama4TextMoe":  # It runs every expert, and multiplies most by zero.
        return counts[torch.ops.aten.bmm] * (module.num_experts - module.top_k) // module.num_experts
    # Recurrences run in chunks, for which they do more, by an amount that depends on the chunk's size.
    if name.endswith("GatedDeltaNet"):
        extra = length * DELTA_NET_CHUNK * module.num_v_heads * (2 * module.head_k_dim + module.head_v_dim)
    elif hasattr(module, "ssm_state_size"):
        within = length * module.chunk_size * (module.ssm_state_size + module.head_dim)
        between = (length // module.chunk_size + 1) ** 2 * module.ssm_state_size * module.head_dim
        extra = module.num_heads * (within + between)
    else:
        return 0
    convolution = counts[torch.ops.aten.convolution]
    padding = module.conv_kernel_size - 1
    return 2 * extra + convolution * padding // (length + padding)


def build(content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(content))
        config = transformers.AutoConfig.from_pretrained(folder)
    saved = json.loads(config.to_json_string(use_diff=False))
    maker = transformers.AutoModelForCausalLM
    if "text_config" in content:
        maker = transformers.AutoModelForImageTextToText
    elif "MaskedLM" in str(config.architectures):
        maker = transformers.AutoModelForMaskedLM
    with torch.device("meta"):
        model = maker.from_config(config, attn_implementation="eager")
    # The one way of running experts that does not depend on the router's values.
    model.config.get_text_config()._experts_implementation_internal = "batched_mm"
    return model.eval().requires_grad_(False), saved


def count(model, length):
    windows = {}

    def note_window(module, args, kwargs):
        windows[module] = getattr(kwargs.get("attention_mask"), "window", None)

    for module in model.modules():
        if type(module).__name__.endswith("Attention"):
            module.register_forward_pre_hook(note_window, with_kwargs=True)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(input_ids=torch.zeros(1, length, dtype=torch.long, device="meta"), use_cache=False)
    by_module = counter.get_flop_counts()
    forward = counter.get_total_flops()
    for name, module in model.named_modules(prefix=type(model).__name__):
        if name in by_module:
            forward -= needless(module, by_module[name], windows.get(module), length)
    return 3 * forward


def main():
    masking_utils.AttentionMaskInterface.register("eager", labelled_mask)
    masking_utils.find_packed_sequence_indices = lambda positions: None  # It would read values.
    for line in sys.stdin:
        case = json.loads(line)
        try:
            model, saved = build(case["config"])
            answer = {"flops": count(model, case["length"]), "saved": saved}
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
