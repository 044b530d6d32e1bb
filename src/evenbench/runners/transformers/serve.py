"""Starts `transformers serve`."""

from __future__ import annotations

import sys

from evenbench.runners.serving_job import DTYPES, MODEL, ServingJob

#: Its usual entry point first asks the package index for a newer version.
CLI = "from transformers.cli.transformers import app; app()"


def main() -> None:
    job = ServingJob()
    flags = {"--device": job.device, "--dtype": DTYPES[job.precision], "--log-level": "warning"}
    flags |= {"--continuous-batching": job.options["continuous_batching"]}
    job.serve(
        [sys.executable, "-c", CLI, "serve", MODEL], flags | {"--quantization": job.options["quantization"] or None}
    )


if __name__ == "__main__":
    main()
