"""Calibrates the check of embeddings and rerankings: how far honest and dishonest outputs lie from float32's."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from evenbench.engine.preparation import prepare_environment
from evenbench.records.plan import Contender
from evenbench.shapes.serving.score_check import compare_scores
from evenbench.util.progress import Progress
from evenbench.workloads.serving.quality_eval import OPENINGS
from evenbench.workloads.serving.score_probes import QUERIES


def main():
    python = prepare_environment(Contender(name="transformers", use="transformers"), "serving", Progress()).python
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "outputs.json")
        command = [python, "-P", Path(__file__).with_name("programs") / "score_models.py", file]
        env = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run(command, input=json.dumps([OPENINGS, QUERIES]), text=True, env=env, check=True)
        outputs = json.loads(file.read_text())
    for model, variants in outputs.items():
        endpoint = "rerank" if model.startswith("cross-encoder/") else "embeddings"
        for variant, values in variants.items():
            check = compare_scores("fp32", variants["fp32"], values, endpoint)
            print(f"{model}, {variant}: {check.error:.1%}, {check.status}")


if __name__ == "__main__":
    main()
