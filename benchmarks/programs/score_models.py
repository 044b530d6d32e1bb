"""Writes what honest and dishonest servers would give for the texts and queries on stdin, as JSON, to a file."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

ROUNDINGS = ("fp32", "fp16", "bf16", "8 bits", "4 bits")
EMBEDDERS = ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2")
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
BLOCK = 32


def loaded(kind, name, variant):
    model = kind.from_pretrained(name, dtype=torch.float32)
    if variant.endswith("bits"):
        largest = 2 ** (int(variant[0]) - 1) - 1
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                blocks = layer.weight.view(-1, BLOCK)
                scale = blocks.abs().amax(1, keepdim=True) / largest
                blocks.copy_((blocks / scale).round() * scale)
    return model.to({"fp16": torch.float16, "bf16": torch.bfloat16}.get(variant, torch.float32))


def embeddings(name, variant, texts):
    inputs = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    states = loaded(AutoModel, name, variant)(**inputs).last_hidden_state.float()
    if variant == "first token pooled":
        return states[:, 0].tolist()
    if variant != "padding pooled":
        states = states * inputs["attention_mask"][..., None]
    return states.sum(1).tolist()


def scores(variant, texts, queries):
    tokenizer = AutoTokenizer.from_pretrained(RERANKER)
    model = loaded(AutoModelForSequenceClassification, RERANKER, variant)
    rows = []
    for query in queries:
        pair = [texts, [query] * len(texts)] if variant == "query last" else [[query] * len(texts), texts]
        rows.append(model(**tokenizer(*pair, padding=True, return_tensors="pt")).logits[:, 0].float().tolist())
    return rows


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    texts, queries = json.load(sys.stdin)
    variants = (*ROUNDINGS, "padding pooled", "first token pooled")
    outputs = {name: {variant: embeddings(name, variant, texts) for variant in variants} for name in EMBEDDERS}
    outputs[RERANKER] = {variant: scores(variant, texts, queries) for variant in (*ROUNDINGS, "query last")}
    Path(sys.argv[1]).write_text(json.dumps(outputs))
