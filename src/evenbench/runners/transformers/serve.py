"""Starts `transformers serve`."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from evenbench.runners.serving_job import DTYPES, MODEL, ServingJob

#: Its usual entry point first asks the package index for a newer version.
CLI = "from transformers.cli.transformers import app; app()"
DEFAULTS = "generation_config.json"
PENALTIES = {"repetition_penalty", "no_repeat_ngram_size"}


def drop_penalties(link: Path) -> None:
    """Hide a model's repetition penalties, which would change its greedy answers. Other engines have a flag for it."""
    weights = link.resolve()
    defaults = json.loads((weights / DEFAULTS).read_bytes()) if (weights / DEFAULTS).is_file() else {}
    if defaults.keys() & PENALTIES:
        link.unlink()
        link.mkdir()
        for path in weights.iterdir():
            if path.name != DEFAULTS:
                (link / path.name).symlink_to(path)
        kept = {key: value for key, value in defaults.items() if key not in PENALTIES}
        (link / DEFAULTS).write_text(json.dumps(kept), encoding="utf-8")


def main() -> None:
    job = ServingJob()
    drop_penalties(Path(MODEL))
    flags = {"--device": job.device, "--dtype": DTYPES[job.precision], "--log-level": "warning"}
    flags |= {"--continuous-batching": job.options["continuous_batching"]}
    job.serve(
        [sys.executable, "-c", CLI, "serve", MODEL], flags | {"--quantization": job.options["quantization"] or None}
    )


if __name__ == "__main__":
    main()
