"""The model that a log describes before its first step, or the reason why its FLOPs can't be counted."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from evenbench.flops.architectures import Architecture, built_in
from evenbench.flops.blocks import NotCountable, Stack
from evenbench.logparse.megatron_model import megatron_stack
from evenbench.logparse.stated_settings import StatedSettings

#: Settings under which a step is not one pass forward and back through the whole model.
OTHER_WORK = ("peft_scheme", "mtp_num_layers", "use_dpo")
SOME_WEIGHTS = "it trains only some of its weights"
ADAPTERS = re.compile(r"trainable params: ([\d,]{1,20}) \|\| all params: (?!\1 )")
TRAINABLE = re.compile(r"Number of trainable parameters = (\d[\d,]{0,19})")
MAXTEXT_NAME = re.compile(r"Config param model_name: ([\w.-]+)")
#: MaxText's decoders whose layers are all plain attention and one kind of feed-forward.
MAXTEXT_DECODERS = ("default", "gpt3", "llama2", "mistral", "mixtral", "gemma", "qwen3")
TITAN_NAME = re.compile(r"Building (\w+ [\w.]+)(.*)")
TITAN_PARAMETERS = re.compile(r"size: ([\d,]{1,20}) total parameters|Total parameter count: dense ([\d,]{1,20}),")
#: Norms and biases, which the count of parameters here leaves out, are less than this share of a model.
PARAMETER_TOLERANCE = 1e-3


@dataclass(frozen=True)
class StatedModel:
    stack: Stack | None = None
    #: Why there is no stack.
    obstacle: str = ""
    #: Whether the obstacle lies in the job, so that it holds whichever model the user names.
    is_other_work: bool = False
    #: As the Hugging Face Trainer states them, which under FSDP may be one device's share.
    trainable_parameters: int = 0

    def held_against(self, named: Stack, devices: int) -> StatedModel:
        """Add an obstacle if the job trains far fewer weights than the named model has."""
        weights = sum(block.multiply_adds(named.width, 0) for block in named.blocks)
        if 0 < self.trainable_parameters * devices < weights / 2:
            return StatedModel(obstacle=f"{SOME_WEIGHTS}, or another model", is_other_work=True)
        return self


def model_in(settings: StatedSettings) -> StatedModel | None:
    try:
        settings.refuse(*OTHER_WORK)
        # A `peft` that starts with a digit is the version of the package.
        if ADAPTERS.search(settings.text) or re.match(r"\D", settings.value("peft")):
            raise NotCountable(SOME_WEIGHTS)
    except NotCountable as error:
        return StatedModel(obstacle=str(error), is_other_work=True)
    try:
        stack = megatron_stack(settings) or _maxtext_stack(settings) or _torchtitan_stack(settings.text)
    except NotCountable as error:
        return StatedModel(obstacle=str(error))
    if found := TRAINABLE.search(settings.text):
        return StatedModel(stack, trainable_parameters=int(found[1].replace(",", "")))
    return StatedModel(stack) if stack else None


def _maxtext_stack(settings: StatedSettings) -> Stack | None:
    """Read MaxText's shapes, which a job may have overridden. Only a log without them is taken by its model's name."""
    if "num_decoder_layers" not in settings.numbers:
        named = next(filter(None, map(built_in, MAXTEXT_NAME.findall(settings.text))), None)
        return named.stack() if named else None
    settings.allow("decoder_block", *MAXTEXT_DECODERS)
    settings.allow("attention_type", "global")
    settings.refuse("use_multimodal")
    activations = re.findall(r"Config param mlp_activations: [\[(](.{1,80})[\])]", settings.text)
    if not activations:
        raise NotCountable("it does not state `mlp_activations`")
    has_experts = settings.numbers.get("num_experts", 1) > 1
    if has_experts:
        settings.allow("decoder_block", "mistral", "mixtral")
    return Architecture(
        layers=settings.layers("num_decoder_layers"),
        width=settings.size("emb_dim"),
        heads=settings.size("num_query_heads"),
        kv_heads=settings.size("num_kv_heads"),
        ffn_width=settings.size("mlp_dim"),
        vocabulary=settings.size("vocab_size"),
        is_gated="," in activations[-1].rstrip(", "),
        head_width=settings.size("head_dim"),
        experts=settings.size("num_experts") if has_experts else 0,
        active_experts=settings.size("num_experts_per_tok") if has_experts else 1,
    ).stack()


def _torchtitan_stack(text: str) -> Stack | None:
    """Take torchtitan's model by its name, if what else the log says of it agrees."""
    for name, arguments in TITAN_NAME.findall(text):
        shape = built_in(name)
        if not shape:
            continue
        stated = {key: int(value) for key, value in re.findall(r'(\w{1,20})(?:=|": )(\d{1,9})\b', arguments[:2000])}
        if stated.get("vocab_size"):  # It is the tokenizer's.
            shape = replace(shape, vocabulary=stated["vocab_size"])
        for key, usual in (("dim", shape.width), ("n_layers", shape.layers), ("n_heads", shape.heads)):
            if stated.get(key, usual) != usual:
                raise NotCountable(f"its `{key}` is {stated[key]}, and that of {name} is {usual}")
        if found := TITAN_PARAMETERS.search(text):
            parameters = int((found[1] or found[2]).replace(",", "") or 0)
            if abs(parameters / shape.parameters() - 1) > PARAMETER_TOLERANCE:
                raise NotCountable(f"it has {parameters:,} parameters, and {name} about {shape.parameters():,}")
        return shape.stack()
    return None
