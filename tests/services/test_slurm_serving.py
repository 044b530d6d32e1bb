"""A recipe's server that spans two nodes of a real Slurm."""

import json
import os
from pathlib import Path

import pytest
from support import SMOL

from evenbench.models import hub
from evenbench.recipes.catalog import recipe_named
from evenbench.util.progress import Progress
from services import sh
from services.slurm import slurm

pytestmark = pytest.mark.slow
#: As the engines do, the first node serves only once the other has joined it, and the other never ends by itself.
MEETING = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["NODE_RANK"] == "0":
    socket.create_server(address).accept()
else:
    while socket.socket().connect_ex(address):
        time.sleep(0.2)
    time.sleep(900)
"""


def test_a_server_on_two_nodes_is_loaded_on_the_first_and_ended_on_both(cli, monkeypatch):
    Path("meet.py").write_text(MEETING)
    serving = Path(recipe_named("tiny-serve").launch).read_text()
    Path("serve.sh").write_text(f'python3 "$RECIPE_FOLDER/meet.py"\n{serving}')
    recipe = {"base": "tiny-serve", "launch": "serve.sh", "files": ["meet.py"], "nodes": 2}
    recipe |= {"settings": {"tensor_parallel": 2}, "model": str(hub.weights(SMOL, Progress()).path)}
    Path("mine.yaml").write_text(json.dumps(recipe))
    with slurm() as clients:
        monkeypatch.setenv("PATH", f"{clients}:{os.environ['PATH']}")
        (row,) = cli.json("recipe", "run", "mine.yaml", "--site", "slurm")["results"]
        assert not sh("squeue", "--noheader")
    assert (row["metrics"]["requests_ok"]["value"], row["metrics"]["requests_failed"]["value"]) == (8, 0)
