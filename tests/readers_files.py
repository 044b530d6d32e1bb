"""Small stand-ins for the files, runs, models and clusters that the manual's commands name."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
from support import ROOT, save_bars

import evenbench

WORDS = ["boy", "girl", "king", "queen", "man", "woman"]
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype("<f4")
GPT2 = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_embd": 8, "n_layer": 1, "n_head": 1}
BERT = {"model_type": "bert", "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
SITES = [
    {"name": "box", "kind": "ssh", "host": "box.invalid"},
    {"name": "hpc", "kind": "slurm", "gpus": 8},
    {"name": "gke", "kind": "kubernetes", "gpus": 8},
]
NODES = [
    {
        "metadata": {"name": name},
        "spec": {},
        "status": {"allocatable": {"nvidia.com/gpu": "8"}, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    for name in "ab"
]
#: They go first on the path, so that no command reaches a real cluster.
PROGRAMS = {
    "sinfo": "echo 'a|gpu*|idle|gpu:8|none'; echo 'b|gpu*|idle|gpu:8|none'",
    "kubectl": f"""case "$*" in *'get nodes'*) echo '{json.dumps({"items": NODES})}';; *view*) echo {{}};; esac""",
    "ssh": 'test "$1" = -G',
    **dict.fromkeys(("sbatch", "sky"), "exit 1"),
}


def holding(content):
    def write(path):
        data = content if isinstance(content, bytes) else content.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)

    return write


def model(config):
    return lambda path: holding(json.dumps(config | {"vocab_size": 100}))(path / "config.json")


def stored_run(path):
    shutil.copytree(ROOT / "tests/fixtures/format-1", path)


def analysed_run(path):
    megatron_log(Path("old.log"))
    evenbench.analyze("old.log", model="llama-3.1-70b", steps="10:30", out=path)


megatron_log = holding(
    "".join(
        f" iteration {step}/ 40 | elapsed time per iteration (ms): 2000.0 | global batch size:  8 | lm loss: 1.0 |\n"
        for step in range(1, 41)
    )
)
nemo_log = holding(
    "".join(
        f'DLLL {{"timestamp": "{10**9 + 2 * step}.0", "step": {step}, "data": {{"train_step_timing in s": 2.0}}}}\n'
        for step in range(40)
    )
)
study = holding((ROOT / "src/evenbench/study/starter.yaml").read_text(encoding="utf-8"))
binary_vectors = b"".join(f"{word} ".encode() + row.tobytes() for word, row in zip(WORDS, VECTORS, strict=True))
text_vectors = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, VECTORS, strict=True))

#: What makes each name, in the current folder. A folder goes before the Hugging Face model of its name.
MAKERS = {
    **dict.fromkeys(("a.py", "b.py", "old.py", "new.py", "train.py", "train.sh"), holding("")),
    "study.yaml": study,
    **dict.fromkeys(("RUN", "OTHER_RUN", "OLD_RUN", "NEW_RUN"), stored_run),
    **dict.fromkeys(("cpu-run", "gpu-run", "laptop", "cloud"), stored_run),
    **dict.fromkeys(("train.log", "job.log.gz"), megatron_log),
    "old": analysed_run,
    "dllogger.json": nemo_log,
    "my.txt.gz": holding(" ".join(WORDS * 100)),
    "my-data.npz": save_bars,
    "reviews.csv": holding("text,label\n" + "".join(f"film {number},{number % 2}\n" for number in range(100))),
    "sharegpt.json": holding(json.dumps([{"conversations": [{"from": "human", "value": word}]} for word in WORDS])),
    "vectors.bin": holding(b"%d %d\n" % VECTORS.shape + binary_vectors),
    "glove.txt.gz": holding(text_vectors),
    "questions.txt": holding(": family\nboy girl king queen\n"),
    "men.csv": holding("boy,girl,9\nking,queen,8\nboy,queen,1\n"),
    "distilbert/distilgpt2": model(GPT2),
    "google-bert/bert-base-uncased": model(BERT),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": model(BERT),
    "mine.py:build": lambda _: Path("mine.py").touch(),
    "bert-finetune": lambda _: provide(["google-bert/bert-base-uncased"]),
}


def provide(names):
    """Make the names that have a maker, and copy those of the repository."""
    for name in names:
        top = name.partition("/")[0]
        if name in MAKERS and not Path(name).exists():
            MAKERS[name](Path(name))
        elif top in ("docs", "examples", "studies") and not Path(top).exists():
            shutil.copytree(ROOT / top, top, ignore=shutil.ignore_patterns("__pycache__"))
