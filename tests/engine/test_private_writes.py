"""A training trial reads the user's files and never changes them, with a mount namespace and without one."""

import os
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from support import PYTHON, by_name, run_study, trials_of, wait_until, write_study

from evenbench.engine.writes import places
from evenbench.engine.writes.command_text import CommandText

LOOP = """
import numpy as np
from evenbench import trial
weights = {"w": np.zeros(4)}
for step in trial.steps(range(40), weights=lambda: weights):
    weights["w"] += 1
"""
#: It fails if it finds an earlier trial's files, or can't read back its own.
CARELESS = """
import glob, os, shutil, sqlite3, tempfile
from pathlib import Path
import numpy as np
from safetensors.numpy import load_file, save_file

outside = Path(os.environ["OUTSIDE"])
assert Path("../data.txt").read_text() == Path("link").read_text() == "data"
assert sorted(os.listdir("out")) == ["best.safetensors", "old"] and not os.path.exists("runs")
for path in (Path("link"), outside / "fixed.txt", Path.home() / "notes.txt"):
    before = path.read_text()
    with open(path, "a") as file:
        file.write("+")
    assert path.read_text() == before + "+"
assert Path("../data.txt").read_text() == "data+"
save_file({"w": np.ones(2)}, "out/best.safetensors")
assert load_file("out/best.safetensors")["w"].sum() == 2
database = sqlite3.connect("../runs.db")
database.execute("insert into runs values (2)")
database.commit()
assert database.execute("select count(*) from runs").fetchone() == (2,)
os.rename("out/old", "out/older")
assert Path("out/older/1.txt").read_text() == "1" and not os.path.exists("out/old")
os.makedirs("runs/1")
with tempfile.NamedTemporaryFile("w", delete=False) as file:
    file.write("new")
os.replace(file.name, "runs/1/last.txt")
assert glob.glob("runs/*/*.txt") == ["runs/1/last.txt"]
shutil.rmtree("out")
assert os.system("mkdir -p out && rm link") == 0 and not os.path.lexists("link")
assert os.listdir("out") == []
"""


@pytest.fixture(params=["namespace", "python"])
def containment(request, monkeypatch, project):
    if request.param == "namespace" and not places.overlay_place(project, project):
        pytest.skip("this machine allows no overlay in a mount namespace")
    monkeypatch.setenv("EVENBENCH_CONTAINMENT", request.param)
    return request.param


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The user's files. Runs go beside them, to `../../run`."""
    user = tmp_path / "user"
    files = {"data.txt": "data", "outside/fixed.txt": "fixed", "home/notes.txt": "notes", "project/log": "old log"}
    for name, text in (files | {"project/out/best.safetensors": "best", "project/out/old/1.txt": "1"}).items():
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text(text)
    (user / "project/link").symlink_to("../data.txt")
    with closing(sqlite3.connect(user / "runs.db")) as database:
        database.executescript("create table runs (id); insert into runs values (1)")
    monkeypatch.chdir(user / "project")
    return user / "project"


def state():
    """Everything that the user has, but for compiled modules."""
    paths = [path for path in Path("..").rglob("*") if "__pycache__" not in path.parts]
    return {str(path): (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def study_of(*commands, **keys):
    env = {"OUTSIDE": os.path.abspath("../outside"), "HOME": os.path.abspath("../home"), "HF_HOME": "../../hub"}
    env |= keys.pop("env", {})
    contenders = [
        {"name": f"c{number}", "command": text, "env": env, "threads": 1} for number, text in enumerate(commands)
    ]
    return run_study(*contenders, out="../../run", **{"rounds": 0, **keys})


def run_unharmed(*commands, **keys):
    before = state()
    rows = study_of(*commands, **keys).results
    assert state() == before
    return rows


def assert_trained(rows):
    assert [(row["status"], row["reason"]) for row in rows] == [("ok", None)] * len(rows)
    assert all("step_s" in row["metrics"] for row in rows)


def test_trials_read_back_their_writes_and_leave_none(containment):
    Path("train.py").write_text(CARELESS + LOOP)
    wrapped = "/bin/rm -rf out; mkdir out && cp link out/copy; rm -f log; echo a >> log; grep -qx a log && "
    Path("quiet.py").write_text(f"assert open('out/copy').read() == 'data'\n{LOOP}")
    assert_trained(run_unharmed(f"{PYTHON} train.py > log 2>&1", f"{wrapped}{PYTHON} quiet.py | tee ../data.txt"))


@pytest.mark.slow
def test_trials_in_turns_do_not_see_each_others_files(containment):
    Path("train.py").write_text(CARELESS + LOOP.replace("40", "4000"))
    assert_trained(run_unharmed(f"{PYTHON} train.py", f"{PYTHON} train.py --other", rounds=2))
    assert "turns" in {trial["mode"] for trial in trials_of("../../run")}


def test_a_trial_that_fails_before_it_trains_does_no_harm(containment):
    Path("train.py").write_text(f"open('../data.txt', 'w')\nraise ValueError('a typo')\n{LOOP}")
    (row,) = run_unharmed(f"rm -r out; {PYTHON} train.py > log 2>&1")
    assert "a typo" in row["reason"]


@pytest.mark.slow
def test_a_killed_run_does_no_harm_and_leaves_no_temporary_folder(containment, cli):
    script = "import time\nfrom evenbench import trial\nopen('log', 'w')\n"
    Path("train.py").write_text(
        script + "print(trial.job['writes']['folder'], trial.job['socket'], file=open(trial.job['output'], 'w'))\n"
        "time.sleep(99)"
    )
    study = write_study({"command": f"rm -r out; {PYTHON} train.py"})
    before = state()
    harness = cli.start("run", study, "--out", "../../run")
    scratch = Path("../../run/scratch")
    private, channel = wait_until(lambda: "".join(path.read_text() for path in scratch.glob("*/output-*"))).split()
    folders = Path(private), Path(channel).parent
    assert all(folder.is_dir() for folder in folders)
    harness.kill()
    wait_until(lambda: not any(folder.exists() for folder in folders), 20)
    assert state() == before


@pytest.mark.parametrize("first_line", [pytest.param("", marks=pytest.mark.slow), "def unused(): import torch"])
def test_a_command_that_does_not_train_ends_as_if_it_wrote_in_place(containment, first_line):
    Path("job.py").write_text(
        f"{first_line}\n"
        "import os, shutil\n"
        "open('link', 'a').write('+')\n"
        "if os.path.exists('out/old'):\n"
        "    os.rename('out/old', 'moved')\n"
        "    shutil.rmtree('out')\n"
        "    os.makedirs('out/new')\n"
        "    os.symlink('moved/1.txt', 'latest')\n"
        "    os.chmod('../outside/fixed.txt', 0o700)\n"
        "    os.remove('../runs.db')\n"
    )
    assert study_of(f"{PYTHON} job.py && echo ran >> log", rounds=1).ok
    assert (Path("../data.txt").read_text(), Path("log").read_text()) == ("data++", "old logran\nran\n")
    assert os.listdir("out") == ["new"] and Path("latest").read_text() == "1" and Path("link").is_symlink()
    assert Path("../outside/fixed.txt").stat().st_mode & 0o777 == 0o700 and not Path("../runs.db").exists()


def test_downloads_and_compiled_modules_are_made_once(containment):
    Path("model.py").write_text("")
    Path("train.py").write_text(
        "import os, time, model\n"
        "for folder in ('data/digits', os.path.expanduser('~/.cache/torch/hub')):\n"
        "    if not os.path.exists(folder):\n"
        "        print('fetching', os.path.basename(folder))\n"
        "        os.makedirs(folder)\n"
        "        open(folder + '/all.bin', 'wb').write(bytes(99_999))\n"
        "    assert os.path.getsize(folder + '/all.bin') == 99_999\n"
        "os.mkdir('results')\n"
        "open('results/start.bin', 'wb').write(bytes(99_999))\n"
        "time.sleep(0.05)\n" + LOOP
    )
    env = {"XDG_CACHE_HOME": "", "TORCH_HOME": "", "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}
    assert_trained(study_of(f"{PYTHON} train.py", rounds=1, env=env).results)
    logs = [Path("../../run", trial["log"]).read_text() for trial in trials_of("../../run")]
    assert len(logs) > 1 and "".join(logs) == "fetching digits\nfetching hub\n"
    assert Path("../home/.cache/torch/hub/all.bin").exists() and list(Path("__pycache__").glob("model.*.pyc"))
    assert not Path("data").exists()


def test_without_a_namespace_a_write_that_cannot_be_redirected_is_stopped_and_named(project, monkeypatch):
    monkeypatch.setenv("EVENBENCH_CONTAINMENT", "python")
    Path("train.py").write_text(LOOP)
    Path("raw.py").write_text(f"import io\nio.FileIO('out/best.safetensors', 'w')\n{LOOP}")
    Path("run.sh").write_text(f"{PYTHON} train.py > ../data.txt\n")
    commands = {
        f"{PYTHON} raw.py": "out/best.safetensors",
        "sh run.sh": "../data.txt",
        f"sed -i s/old/new/ log; {PYTHON} train.py": "sed -i s/old/new/ log",
        f"{PYTHON} train.py && aws s3 sync out s3://mine/out": "s3://mine/out",
    }
    # Without ctypes there is no Landlock, as on macOS.
    Path("bare").mkdir()
    Path("bare/ctypes.py").write_text("raise ImportError")
    commands[f"PYTHONPATH=$PYTHONPATH:bare {PYTHON} raw.py"] = "can't contain: '" + os.path.abspath("out/best")
    rows = by_name(run_unharmed(*commands))
    for number, path in enumerate(commands.values()):
        assert path in rows[f"c{number}"]["reason"] and "contain" in rows[f"c{number}"]["reason"]


@pytest.mark.parametrize(
    ("command", "is_plain", "imports_framework"),
    [
        ("nice -n 5 gzip -k x | wc -c > y", True, False),
        ("sh plain.sh", True, False),
        ("echo $(python prepare.py)", False, False),
        ("trap 'make' EXIT", False, False),
        ("$PROGRAM", False, False),
        ("sh missing.sh", False, False),
        ("bash -c 'sh run.sh'", False, True),
        ("python -m models.main", False, True),
    ],
)
def test_what_a_command_may_do_is_read_from_its_files(command, is_plain, imports_framework):
    Path("models").mkdir()
    Path("models/main.py").write_text("from .net import Net")
    Path("models/net.py").write_text("import os, torch")
    Path("prepare.py").write_text("import json")
    Path("plain.sh").write_text("sleep 1; sh plain.sh")
    Path("run.sh").write_text("timeout 5m python models/main.py")
    text = CommandText.of(command, Path.cwd())
    assert (text.is_plain, text.imports_framework) == (is_plain, imports_framework)


@pytest.mark.slow
def test_an_unprivileged_user_with_a_disk_mounted_inside_the_study(project):
    if subprocess.run("unshare -Urm unshare --map-user=1000 true", shell=True).returncode:
        pytest.skip("this machine allows no user namespaces")
    Path("a disk, too").mkdir()
    on_disk = "assert os.getuid() == 1000 and os.path.ismount(trial.job['writes']['folder'])\n"
    on_disk += "assert open('a disk, too/file').read() == 'mine\\n'\nopen('a disk, too/file', 'w')\n"
    Path("train.py").write_text(CARELESS.partition("shutil.rmtree")[0] + LOOP + on_disk)
    env = {"OUTSIDE": "../outside", "HOME": os.path.abspath("../home")}
    write_study({"command": f"{PYTHON} train.py > log", "env": env}, rounds=0)
    before = state()
    harness = f"unshare --map-user=1000 --map-group=1000 {PYTHON} -m evenbench run study.yaml --out ../../run"
    mounted = f'd="a disk, too"; mount -t tmpfs disk "$d"; echo mine > "$d/file"; {harness} && grep mine "$d/file"'
    done = subprocess.run(["unshare", "-Urm", "sh", "-c", mounted], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert state() == before


@pytest.mark.slow
def test_a_service_is_reached_by_its_socket(containment):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as service:
        service.bind(f"{folder}/socket")
        service.listen()
        Path("train.py").write_text(f"import socket\nsocket.socket(socket.AF_UNIX).connect('{folder}/socket')\n{LOOP}")
        assert_trained(run_unharmed(f"{PYTHON} train.py"))


NATIVE_WRITERS = {
    "torch": """
import os, torch
model = torch.nn.Linear(2, 2)
optimiser = torch.optim.SGD(model.parameters(), 0.1)
for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(8, 2)), num_workers=1):
    model(batch).sum().backward()
    optimiser.step()
os.mkdir("runs")
for path in ("out/old/1.txt", "link", "runs/last.pt"):
    torch.save(model.state_dict(), path)
    assert torch.equal(torch.load(path, mmap=True)["bias"], model.bias)
""",
    "keras-tensorflow": """
import keras, numpy as np, tensorflow as tf
model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((8, 2)), np.ones(8), batch_size=1, verbose=0)
for path in ("out/last.keras", "out/last.h5"):
    model.save(path)
    keras.models.load_model(path, compile=False)
with tf.io.gfile.GFile("link", "a") as file:
    file.write("+")
assert tf.io.gfile.GFile("../data.txt").read() == "data+"
tf.io.gfile.rmtree("out/old")
assert not tf.io.gfile.exists("out/old")
value = tf.Variable(3.0)
manager = tf.train.CheckpointManager(tf.train.Checkpoint(value=value), "out/checkpoints", max_to_keep=1)
manager.save()
manager.save()
value.assign(0.0)
tf.train.Checkpoint(value=value).restore(tf.train.latest_checkpoint("out/checkpoints")).expect_partial()
assert value.numpy() == 3 and len(tf.io.gfile.glob("out/checkpoints/*.index")) == 1
tf.summary.create_file_writer("logs/first").close()
assert len(tf.io.gfile.listdir("logs/first")) == 1
""",
    "jax": """
import os, orbax.checkpoint as ocp
"""
    + LOOP
    + """
options = ocp.CheckpointManagerOptions(max_to_keep=1)
with ocp.CheckpointManager(os.path.abspath("out/orbax"), options=options) as manager:
    assert manager.latest_step() is None
    for step in (1, 2):
        manager.save(step, args=ocp.args.StandardSave(weights))
    manager.wait_until_finished()
    assert manager.restore(2, args=ocp.args.StandardRestore(weights))["w"][0] == 40
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("use", NATIVE_WRITERS)
def test_the_frameworks_own_writers_are_contained(containment, use):
    Path("train.py").write_text(NATIVE_WRITERS[use])
    packages = ["flax==0.12.8"] if use == "jax" else []
    before = state()
    contender = {"use": use, "packages": packages, "command": "python train.py", "threads": 1}
    assert_trained(run_study(contender, rounds=0, out="../../run").results)
    assert state() == before
    assert not any(trial.get("unattached") for trial in trials_of("../../run"))
