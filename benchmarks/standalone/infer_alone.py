"""One model in one runtime, as its manual would have it, with no evenbench in the process.

    python infer_alone.py RUNTIME MODEL INPUTS.npz

For each number on its input it makes so many calls, and prints their mean time.
"""

import os
import sys
import time

import numpy as np

runtime, model, inputs = sys.argv[1], sys.argv[2], dict(np.load(sys.argv[3]))
threads = len(os.sched_getaffinity(0))


def in_onnxruntime(fused=False, bound=False):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    source = model
    if fused:
        from onnxruntime.transformers import optimizer

        source = optimizer.optimize_model(model, opt_level=0).model.SerializeToString()
    session = onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"])
    if not bound:
        return lambda: session.run(None, inputs)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return lambda: session.run_with_iobinding(binding)


def in_openvino():
    """As benchmark_app does with -hint latency -api sync: the inputs are set once."""
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    for name, array in inputs.items():
        request.set_tensor(name, openvino.Tensor(array))
    return lambda: request.infer(share_outputs=True)


def in_torch(how="eager", channels_last=False):
    import torch

    torch.set_grad_enabled(False)
    layout = torch.channels_last if channels_last else torch.preserve_format
    tensors = {name: torch.from_numpy(array).to(memory_format=layout) for name, array in inputs.items()}
    if how == "package":
        package = torch._inductor.aoti_load_package(model)
        return lambda: package(*tensors.values())
    if model.startswith("timm/"):
        import timm

        net = timm.create_model(f"hf-hub:{model}", pretrained=True).eval().to(memory_format=layout)
    else:
        import transformers

        net = transformers.AutoModel.from_pretrained(model)
    if how == "compiled":
        from torch._inductor import config

        config.freezing = True
        net = torch.compile(net)
    return torch.inference_mode()(lambda: net(**tensors))


call = {
    "onnxruntime": in_onnxruntime,
    "onnxruntime+bound": lambda: in_onnxruntime(bound=True),
    "onnxruntime+fused": lambda: in_onnxruntime(fused=True),
    "openvino": in_openvino,
    "torch": in_torch,
    "torch+channels_last": lambda: in_torch(channels_last=True),
    "torch-compile": lambda: in_torch("compiled", channels_last=model.startswith("timm/")),
    "aot-inductor": lambda: in_torch("package"),
}[runtime]()
for line in sys.stdin:
    call()
    started = time.perf_counter()
    for _ in range(int(line)):
        call()
    print((time.perf_counter() - started) / int(line), flush=True)
