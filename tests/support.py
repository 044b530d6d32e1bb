"""What the tests share: the command line as users call it, and small contenders."""

import gzip
import io
import itertools
import json
import shlex
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

import evenbench

ROOT = Path(__file__).parents[1]
SCRIPTS = Path(__file__).with_name("scripts")
PYTHON = shlex.quote(sys.executable)
#: Would do harm, or at least change, if any shell or template took it for more than text.
AWKWARD = """it's "a" $(touch pwned) `id` $HOME \\ #x; no"""
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EVENBENCH = [sys.executable, "-m", "evenbench"]
#: conda-forge's build, which needs no compiling.
READY_LLAMA = {"name": "llama.cpp", "use": "llama.cpp", "packages": ["conda:llama.cpp * cpu*"]}


class Cli:
    def __init__(self):
        self.started = []

    def __call__(self, *arguments, status=0, **options):
        done = subprocess.run([*EVENBENCH, *map(str, arguments)], capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen([*EVENBENCH, *map(str, arguments)], **pipes))
        return self.started[-1]


def script(name, file="numpy_net.py", **params):
    """A contender that runs one of tests/scripts in the tests' own environment."""
    return {"name": name, "command": f"{PYTHON} {shlex.quote(str(SCRIPTS / file))}", "params": params}


def run_study(*contenders, out=None, **keys):
    return evenbench.run({"rounds": 1, "why": False, "contenders": list(contenders), **keys}, out=out)


def write_study(*contenders, **keys):
    Path("study.yaml").write_text(json.dumps({"contenders": list(contenders), **keys}))
    return "study.yaml"


def by_name(results):
    return {row["contender"]: row for row in results}


def trials_of(run):
    return [json.loads(path.read_text()) for path in sorted(Path(run, "trials").glob("[!.]*.json"))]


def checks_and_steps(*contenders):
    """Run each contender once. Return the checks of all but the baseline, and each one's steps in its full trial."""
    run = run_study(*contenders, rounds=0, threads=1)
    rows = by_name(run.results)
    assert {name: row["status"] for name, row in rows.items()} == {each["name"]: "ok" for each in contenders}
    full = [trial for trial in trials_of(run.path) if trial["kind"] == "full" and trial.get("loop")]
    steps = {trial["contender"]: trial["loop"]["steps"] for trial in full}
    return {name: row["check"] for name, row in list(rows.items())[1:]}, steps


def finding(check):
    return check["status"], check["cause"], check["step"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def stored_trials(run):
    """Of all its sites."""
    return {path.name: path.read_bytes() for path in Path(run).glob("**/trials/[!.]*.json")}


def interrupt_and_resume(cli, study, meanwhile=lambda: None):
    """Kill the local side once a trial has come back, and return the resumed run's results."""
    process = cli.start("run", study, "--out", "run")
    before = wait_until(lambda: stored_trials("run") or process.poll() is not None, 600)
    process.kill()
    assert process.wait() == -9, process.communicate()
    assert not Path("run/results.json").exists()
    meanwhile()
    results = cli.json("resume", "run")["results"]
    assert before.items() < stored_trials("run").items()
    assert len(list(Path("run/launches").glob("*.ended.json"))) == len(list(Path("run/sites").iterdir())), (
        "one job each"
    )
    return results


def check_recovered(document):
    """The tiny resilient recipe saves at step 20 and is killed in step 35, on its second node."""
    (row,) = document["results"]
    figures = values_of(row)
    assert (figures["restarts"], figures["redone_steps"], figures["last_logged_step"]) == (1, 14, 60)
    assert 0 < figures["goodput_fraction"] < 1 and figures["checkpoint_write_s"] > 0
    assert [rank["rank"] for rank in row["ranks"]] == [0, 1]
    logs = sorted(Path("run").glob("sites/*/logs/*/node-*.log.gz"))
    assert [f"rank {n} took".encode() in gzip.decompress(log.read_bytes()) for n, log in enumerate(logs)] == [True] * 2


def text_of(folder):
    return "".join(path.read_text(errors="replace") for path in Path(folder).rglob("*") if path.is_file())


def everything_in(path):
    """Yield each file's name, with that name and all its bytes: those of compressed members too."""

    def opened(name, content):
        if content.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                for member in archive.namelist():
                    yield from opened(f"{name}/{member}", archive.read(member))
        elif content.startswith(b"\x1f\x8b"):
            yield from opened(name, gzip.decompress(content))
        else:
            yield name, name.encode() + b"\n" + content

    path = Path(path)
    for file in [path, *path.rglob("*")]:
        yield from opened(str(file.relative_to(path.parent)), file.read_bytes() if file.is_file() else b"")


def shared_file(name):
    if not (path := ROOT.parent / "shared" / name).exists():
        pytest.skip(f"needs ../shared/{name}")
    return path


def values_of(row):
    return {name: metric["value"] for name, metric in row["metrics"].items()}


def save_bars(path, size=12, **changes):
    """Save noisy colour images whose class is the row of a bright bar."""
    random, arrays = np.random.default_rng(0), {}
    for part, count in (("train", 640), ("test", 130)):
        labels = random.integers(3, size=count)
        images = random.normal(size=(count, size, size, 3)).astype("float32")
        images[np.arange(count), 3 * labels + 1] += 2
        arrays |= {f"x_{part}": images, f"y_{part}": labels}
    np.savez(path, **{name: array for name, array in (arrays | changes).items() if array is not None})
    return str(path)


def save_kinship(tokens=150_000):
    """Save a language whose words are a stem with a role, each seen beside signs of both, and analogies in it."""
    random, letters = np.random.default_rng(0), "abcdefghijklmnop"
    with open("kin.txt", "w") as file:
        for _ in range(tokens // 6):
            stem, role = random.choice(list(letters)), random.choice(list(letters[:6]))
            signs = [
                f"{kind}{name}{one}"
                for kind, name in (("s", stem), ("r", role))
                for one in random.choice(list("xyz"), 2)
            ]
            file.write(" ".join(random.permutation([*signs, f"w{stem}{role}", "the"])) + "\n")
    stems, roles = itertools.permutations(letters[:8], 2), list(itertools.permutations(letters[:4], 2))
    questions = "".join(f"w{a}{x} w{a}{y} w{b}{x} w{b}{y}\n" for a, b in stems for x, y in roles)
    Path("kin-questions.txt").write_text(f": roles\n{questions}")
    Path("kin-pairs.csv").write_text("waa,wab,9\nwba,wbb,8\nwaa,wbb,1\nwca,wdb,2\n")
    files = {"corpus": "kin.txt", "analogies": "kin-questions.txt", "similarity": ["kin-pairs.csv"]}
    return {"name": "word2vec", **files, "dimensions": 32, "epochs": 4, "sample": 0, "target": None}


@contextmanager
def serving(folder):
    """Serve a folder on loopback, and yield its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
