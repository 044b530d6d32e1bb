"""Does the servers' check catch small undeclared changes, and pass every pair of honest servers?"""

import itertools
import json
import tempfile
from pathlib import Path

from common import options, run
from greedy_answers import MODEL, damaged, llama

from evenbench.shapes.serving.check import ServerTrials, check_server
from evenbench.shapes.serving.likelihoods import compare_likelihoods

HONEST = [
    llama("llama.cpp"),
    {"name": "transformers"},
    llama("one thread", threads=1),
    llama("small batches", options={"batch_tokens": 8, "slots": 1}),
    llama("no flash attention", options={"args": ["--flash-attn", "off"]}),
    llama("fp16", precision="fp16"),
    llama("bf16", precision="bf16"),
    {"name": "transformers bf16", "use": "transformers", "precision": "bf16"},
]


def changed(folder):
    settings = Path(damaged(folder / "model"), "tokenizer_config.json")
    settings.write_text(settings.read_text().replace("helpful AI", "friendly AI"))
    return [
        *(llama(kind, options={"quantization": kind}) for kind in ("Q8_0", "Q4_0")),
        llama("a cache in 8 bits", options={"cache_type": "q8_0"}),
        llama("another chat template", options={"args": ["--chat-template", "chatml"]}),
        llama("one word of the template", params={"weights": str(settings.parent)}),
        llama("a capped context", options={"args": ["--ctx-size", 256, "--parallel", 1]}),
    ]


def undeclared(row):
    """Have a quantised engine stand for one that was given such a file."""
    params = row.contender.params | {"weights": row.contender.options.get("quantization")}
    contender = row.contender.model_copy(update={"options": {}, "params": params})
    return ServerTrials(row.label, contender, row.full)


def verdict(comparison, baseline, server):
    if not server.trials:
        return "failed"
    check = check_server(comparison, baseline, server, None)
    found = compare_likelihoods(
        baseline.first, server.first, (baseline.contender.precision, server.contender.precision)
    )
    figures = f", off by {found.error:.2g} (limit {found.limit:.2g})" if found else ""
    return f"{check.status}{figures}: {(check.hint or check.covered)[:90]}"


def main():
    options(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        questions = Path(scratch, "one.jsonl")  # A declared quantisation has all servers graded.
        questions.write_text(json.dumps({"prompt": "1 + 1?", "answer": "2"}))
        load = {"name": "llm-serve", "model": MODEL, "questions": str(questions), "concurrency": 4, "requests": 1}
        load |= {"input_tokens": 260, "output_tokens": 4, "warmup": 0}
        study = {"workloads": [load], "contenders": HONEST + changed(Path(scratch))}
        ranking = run(study, rounds=1).analysis.rankings[0]
    servers = list(map(undeclared, ranking.rows))
    honest = servers[: len(HONEST)]
    pairs = [*itertools.combinations(honest, 2), *itertools.product(honest[:2], servers[len(HONEST) :])]
    for baseline, server in pairs:
        print(f"{server.name} against {baseline.name}: {verdict(ranking.comparison, baseline, server)}")


if __name__ == "__main__":
    main()
