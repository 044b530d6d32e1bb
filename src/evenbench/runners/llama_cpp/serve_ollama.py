"""Starts `ollama serve` on a store of one model, which links to the weights."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from evenbench.runners.llama_cpp.ollama_template import template_for
from evenbench.runners.llama_cpp.serve import OPEN_LOOP_SLOTS
from evenbench.runners.serving_job import HOST, MODEL, ServingJob

STORE = Path("models")
MANIFEST = STORE / "manifests" / "registry.ollama.ai" / "library" / MODEL / "latest"


def blob(kind: str, content: bytes) -> tuple[dict[str, Any], Path]:
    """Return its entry in the manifest, and where it belongs."""
    digest = hashlib.sha256(content).hexdigest()
    entry = {"mediaType": f"application/vnd.{kind}", "digest": f"sha256:{digest}", "size": len(content)}
    return entry, STORE / "blobs" / f"sha256-{digest}"


def written(kind: str, text: str) -> dict[str, Any]:
    entry, path = blob(kind, text.encode())
    path.write_bytes(text.encode())
    return entry


def write_store(weights: Path, architecture: str, template: str, parameters: dict[str, Any]) -> None:
    """`ollama create` would hash and copy the weights in every trial, as the parameters are part of a model."""
    (STORE / "blobs").mkdir(parents=True)
    model, link = blob("ollama.image.model", os.fsencode(weights))
    link.symlink_to(weights)
    layers = [
        model | {"size": weights.stat().st_size},
        written("ollama.image.template", template),
        written("ollama.image.params", json.dumps(parameters)),
    ]
    # By the family it decides, among other things, whether requests may run in parallel.
    kind = {"model_format": "gguf", "model_family": architecture, "model_families": [architecture]}
    config = written("docker.container.image.v1+json", json.dumps(kind))
    MANIFEST.parent.mkdir(parents=True)
    MANIFEST.write_text(json.dumps({"schemaVersion": 2, "config": config, "layers": layers}), encoding="utf-8")


def _about(weights: Path) -> Any:
    """The converter has left it beside the weights, unless they are served from an image."""
    noted = Path(f"{weights}.about.json")
    if noted.exists():
        return json.loads(noted.read_bytes())
    from evenbench.runners.llama_cpp.convert import about

    return about(weights)


def main() -> None:
    job = ServingJob()
    weights = Path(MODEL).resolve()
    # Its default penalty of 1.1 would change greedy answers.
    parameters: dict[str, Any] = {"num_thread": job.threads, "num_ctx": job.context_tokens, "repeat_penalty": 1}
    if job.device == "cpu":
        parameters["num_gpu"] = 0
    if job.options["batch_tokens"]:
        parameters["num_batch"] = job.options["batch_tokens"]
    about = _about(Path(MODEL).readlink())
    write_store(weights, about["architecture"], job.options["template"] or template_for(about), parameters)
    settings = {
        "OLLAMA_HOST": f"{HOST}:{job.port}",
        "OLLAMA_MODELS": str(STORE.resolve()),
        "OLLAMA_NUM_PARALLEL": str(job.options["slots"] or job.concurrency or OPEN_LOOP_SLOTS),
        "HOME": os.getcwd(),  # It makes a key there.
    }
    if job.options["cache_type"]:  # It quantises the cache only with flash attention.
        settings |= {"OLLAMA_KV_CACHE_TYPE": job.options["cache_type"], "OLLAMA_FLASH_ATTENTION": "1"}
    os.environ.update(settings)
    shown = [f"{name}={value}" for name, value in settings.items() if name not in ("HOME", "OLLAMA_MODELS")]
    job.become(["ollama", "serve"], " ".join([*shown, "{} # with the parameters", json.dumps(parameters)]))


if __name__ == "__main__":
    main()
