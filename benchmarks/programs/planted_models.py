"""Runs a foundation runner with a planted mistake. It imports the libraries once, and forks for each trial.

planted_models.py serve SOCKET torch|keras     in the runner's environment
planted_models.py run SOCKET                   as a contender's command
"""

import os
import socket
import sys
import traceback


def round_to_tf32():
    """What an NVIDIA GPU does to the factors of a product, for a machine that has none."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    factors = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "convolution": (0, 1), "convolution_backward": (0, 1, 2)}

    def rounded(tensor):
        return ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    class Rounding(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if torch.is_inference_mode_enabled():  # There `linear` and its like arrive whole.
                with self:
                    result = function.decompose(*args, **kwargs or {})
                if result is not NotImplemented:
                    return result
            chosen = factors.get(function.overloadpacket.__name__, ())
            return function(*(rounded(one) if n in chosen else one for n, one in enumerate(args)), **kwargs or {})

    Rounding().__enter__()


def plant(mistake, job):
    from evenbench.runners.torch import foundation_models, lora

    build = foundation_models.TASKS[job["spec"]["architecture"]]
    lora.SCALE = 2 if mistake == "lora-scale" else lora.SCALE
    lora.TARGETS = ("q_proj", "k_proj") if mistake == "lora-target" else lora.TARGETS
    if mistake == "exact-gelu":
        job["spec"]["config"]["hidden_act"] = "gelu_python"
    if mistake == "less-guidance":
        job["spec"]["guidance"] = 5.0

    def wrongly(own_job):
        task = build(own_job)
        loss, infer = task.loss, task.infer
        if mistake == "frozen-encoder":
            encoder = task.model.bert.encoder if hasattr(task.model, "bert") else task.model.vision_encoder.layers
            encoder.requires_grad_(False)
        if mistake == "unmasked-padding":
            task.loss = lambda batch: loss(batch | {"attention_mask": None})
            task.infer = lambda batch: infer(batch | {"attention_mask": None})
        if mistake == "early-end":
            task.infer = lambda batch: infer(batch)[:, :-3]
        if mistake == "padded-end":
            task.infer = lambda batch: infer(batch).index_fill(1, sys.modules["torch"].arange(-8, 0), 0)
        return task

    foundation_models.TASKS[job["spec"]["architecture"]] = wrongly


def trial_in_child(library):
    from evenbench import trial

    mistake = trial.params.get("mistake")
    trial.job["options"] = {"compile": False}
    if "tf32" in (mistake, trial.job["precision"]):
        round_to_tf32()
    if library == "torch":
        plant(mistake, trial.job)
    __import__(f"evenbench.runners.{library}.foundation", fromlist=["main"]).main()


def serve(path, library):
    if library == "keras":
        os.environ["KERAS_BACKEND"] = "torch"
        import keras_hub  # noqa: F401
    else:
        import peft  # noqa: F401
        from diffusers import StableDiffusion3Pipeline  # noqa: F401
        from transformers import BertModel, GemmaModel, MistralModel, SamModel  # noqa: F401
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        while True:
            with listener.accept()[0] as client:
                if os.fork():
                    continue
                try:
                    os.environ["EVENBENCH_JOB"] = client.recv(4096).decode()
                    trial_in_child(library)
                except BaseException:
                    client.sendall(traceback.format_exc().encode())
                os._exit(0)


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[2])
        server.sendall(os.environ["EVENBENCH_JOB"].encode())
        sys.exit(server.makefile().read() or 0)
