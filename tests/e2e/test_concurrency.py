"""Several evenbenches at once, on one cache or after one folder."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from support import save_kinship, write_study

from evenbench.errors import InputError
from evenbench.pipeline.local_run import manifest_for
from evenbench.store.run_folder import RunFolder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for

VECTORS = """
import os, six
words = set(open(os.environ["EVENBENCH_CORPUS"]).read().split())
with open(os.environ["EVENBENCH_OUTPUT"], "w") as file:
    for number, word in enumerate(sorted(words)):
        print(word, number, *[1] * 31, file=file)
"""


@pytest.mark.slow
def test_two_studies_on_an_empty_cache_share_one_environment_and_one_corpus(home, cli):
    Path("vectors.py").write_text(VECTORS)
    contender = {"name": "own", "packages": ["six"], "command": "python vectors.py"}
    study = write_study(contender, workloads=[save_kinship(tokens=12_000)], rounds=1)
    harnesses = [cli.start("run", study, "--json") for _ in range(2)]
    printed, said = zip(*(harness.communicate() for harness in harnesses), strict=True)
    assert [harness.returncode for harness in harnesses] == [0, 0], said
    assert [json.loads(text)["results"][0]["status"] for text in printed] == ["ok", "ok"]
    assert [sum(words in text for text in said) for words in ("Locking six", "Built six")] == [1, 1]
    assert [len(list(home.glob(f"{namespace}/[!.]*"))) for namespace in ("envs", "data")] == [1, 1]
    pinned = [{file.name: file.read_text() for file in run.glob("[de]*/*.json")} for run in Path("runs").iterdir()]
    assert len(pinned) == len(pinned[0]) == 2 and pinned[0] == pinned[1]


@pytest.mark.parametrize(("out", "runs"), [(Path("run"), 1), (None, 4)])
def test_no_two_runs_get_one_folder(out, runs):
    manifest, together = manifest_for(make_plan(document_for(Request(commands=["true"])))), Barrier(4)

    def create(_):
        together.wait()
        try:
            return RunFolder.create(manifest, out).path
        except InputError:
            return None

    with ThreadPoolExecutor(4) as pool:
        paths = list(filter(None, pool.map(create, range(4))))
    assert len(paths) == len(set(paths)) == runs
    assert all({file.name for file in path.iterdir()} == {"run.json", "logs"} for path in paths)
