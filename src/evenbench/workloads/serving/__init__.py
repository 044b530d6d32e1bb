"""Serving a language model: the harness loads an OpenAI-compatible server, and checks its answers."""

from evenbench.workloads.serving.settings import ServingSettings
from evenbench.workloads.serving.workload import Serving

WORKLOADS = [
    Serving(
        "llm-serve",
        "A language model under load: latency, throughput and capacity",
        "serving",
        ServingSettings,
        contenders=("llama.cpp", "transformers"),
        path_keys=("prompts", "trace", "questions", "model", "tokenizer", "weights"),
    )
]
