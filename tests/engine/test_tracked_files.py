"""A file that is edited during a run is never pooled with its old self."""

from pathlib import Path

import pytest
from support import run_study, trials_of

import evenbench
from evenbench.errors import InputError


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("job.sh", "test $n -lt 3 || echo 'echo new' > src/job.sh"),
        ("settings.yaml", "test $n != 3 || echo 'echo new' > src/settings.yaml"),
        ("settings.yaml", "test $n != 3 || rm src/settings.yaml"),
    ],
)
def test_an_edit_stops_the_run_and_no_trial_since_is_kept(name, edit):
    Path("src").mkdir()
    file = Path("src", name)
    file.write_text("echo old\n")
    command = f"echo >> count; n=$(($(wc -l < count))); {edit}; cat {file} || true"
    with pytest.raises(InputError, match=f"{name} has changed.*evenbench resume run"):
        run_study({"command": command, "files": ["src"]}, rounds=4, out="run")
    assert [Path("run", trial["log"]).read_text() for trial in trials_of("run")] == ["echo old\n"] * 2


def test_the_run_goes_on_once_the_file_is_restored():
    Path("job.sh").write_text("test -e edited || { touch edited; echo >> job.sh; }\n")
    with pytest.raises(InputError):
        run_study({"command": "sh job.sh"}, out="run")
    Path("job.sh").write_bytes(Path("run/files/job.sh").read_bytes())
    assert evenbench.resume("run").ok


def test_a_commands_own_output_in_a_tracked_folder_is_no_edit():
    Path("src").mkdir()
    Path("src/result.txt").write_text("of an earlier day")
    Path("src/job.sh").write_text("echo $$ > src/result.txt; touch src/job.sh src/new.txt\n")
    contenders = [{"name": "writer", "command": "sh src/job.sh"}, {"name": "other", "command": "true"}]
    run = run_study(*(contender | {"files": ["src"]} for contender in contenders), rounds=2, out="run")
    assert [(row["status"], row["rounds"]) for row in run.results] == [("ok", 2)] * 2
    Path("run/results.json").unlink()
    assert evenbench.resume("run").ok
