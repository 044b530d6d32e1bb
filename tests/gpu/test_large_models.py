"""The runners of language models, at their smallest and with random weights."""

from pathlib import Path


def runners(python, *names):
    return [{"name": name, "use": name, "python": python} for name in names]


def test_pretraining_runs_with_its_defaults_in_every_layout(compare, python_with):
    contenders = runners(python_with("torch", "transformers", "fsspec"), "torch", "torch-ddp", "torch-fsdp")
    rows = compare(*contenders, workloads=[{"name": "llm-pretrain", "steps": 6}])
    assert [row["check"]["status"] for row in rows.values()] == ["same"] * 3


def test_compiled_generation_gives_the_eager_tokens_and_keeps_its_cuda_graphs(compare, python_with):
    contenders = runners(python_with("torch", "transformers"), "torch", "torch-compile")
    workload = {"name": "mistral-predict", "size": "tiny", "steps": 4, "new_tokens": 12}
    row = compare(*contenders, workloads=[workload])["torch-compile"]
    assert (row["check"]["status"], row["check"]["by"]) == ("same", "outputs"), row["check"]["hint"]
    logged = "".join(log.read_text(errors="replace") for log in Path("run/logs").glob("*torch-compile*"))
    assert "recompile_limit" not in logged and "skipping cudagraphs" not in logged
