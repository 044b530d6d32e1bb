"""One model, called again and again, in each runtime."""

from evenbench.workloads import MetricSpec
from evenbench.workloads.inference.settings import InferenceSettings
from evenbench.workloads.inference.workload import Inference

WORKLOADS = [
    Inference(
        "infer",
        "Your model in each runtime, with its outputs checked: give `model`",
        "inference",
        InferenceSettings,
        quality_metric="agreement",
        contenders=("torch", "onnxruntime", "openvino"),
        path_keys=("data", "model", "file"),
        metrics=(
            MetricSpec(name="step_s", title="call", unit="s", better="lower", in_words="the mean time of a call"),
            MetricSpec(name="mean_step_s", title="all calls", unit="s", better="lower", in_words="all calls' time"),
        ),
    )
]
