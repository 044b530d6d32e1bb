"""A failure early in a pipeline fails its command, and watching for one changes nothing that the command does."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support import PYTHON, run_study

from evenbench.engine.failures import TrialError
from evenbench.engine.shell_pipelines import can_watch, check_stages, watching_stages

#: The shells that /bin/sh is on Debian, on macOS and in small images.
SHELLS = [shell for shell in (["dash"], ["bash", "--posix"], ["busybox", "sh"]) if shutil.which(shell[0])]
FAILING = [
    "false | true",
    "exit 3 | cat | cat",
    "echo a | (cat; exit 3) | cat",
    "cd . && false 2>&1 | cat > out",
    "false | cat && echo done",
    "false || false | cat",
    "true; { false | cat; }  # a | b",
    "for n in 1 2; do false | cat; done",
    "if false; then :; elif true; then false | cat; else :; fi",
    "case a in b|a) false | cat;; esac",
    "set -eu; false | cat; echo done",
    "sh <<E 2>&1 | cat\nexit 3\nE\n",
    "echo é; X=é exec false |\n  cat",
    "sh -c 'kill -SEGV $$' | cat",
    "sh -c 'echo BrokenPipeError >&2; exit 1' | cat",
    "false & true & wait",
    "false --jobs 4 --task skills & wait",
    "false | cat || exit 1; echo done",
    "false | cat || { echo failed; exit 2; }",
    "sh -c 'false | cat'",
    "X=1 timeout 5 sh -ec \"false | cat; echo 'a b'\" | cat",
    "sh -c 'false & wait'",
    "for n in 0 1; do (exit $n) | cat & done; wait",
]
PASSING = [
    "yes | head -1",
    "yes | cat | head -1",
    f"{PYTHON} -Sc 'while True: print(1)' | head -1",
    "false | cat || echo never",
    "{ false || true; } | cat",
    "if false | cat; then echo yes; fi",
    "! false | false",
    "n=$(false | wc -l); echo $n",
    "false | cat; echo as after any failed command",
    "echo 'false | a' \"b | c\" d\\|e",
    "cat <<E | cat\nfalse | $((1 | 2))\nE\n",
    "cd / && pwd 2>&1 | cat && pwd",
    "false; echo $? | cat",
    "set -- a b; kind=c; echo $1 $# $kind | cat",
    "f() { echo a; }; f | cat >| out; cat out",
    "echo a & wait",
    "sleep 9 & kill $!; wait",
    "false | cat || exit 0",
    "echo /dev/zero | xargs cat | head -c 1",
    "sh -c 'false | cat' || echo seen",
    "sh -c 'echo $0 \"$1\" | cat' a 'b | c'",
    'v=a; sh -c "echo $v | cat"',
    "echo sh -c 'false | cat'",
    "false & wait $! || echo seen; wait",
]


def outcome(shell, command):
    """Return the status and output, and the failure that was recorded."""
    scratch = Path("it's a folder").absolute()
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    with (scratch / "log").open("w") as log:
        argv = [*shell, "-c", watching_stages(command, scratch)]
        done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=log, stdin=subprocess.DEVNULL)
    try:
        check_stages(scratch / "log")
    except TrialError as error:
        return done.returncode, done.stdout, str(error)
    return done.returncode, done.stdout, None


def unwatched(shell, command):
    done = subprocess.run([*shell, "-c", command], capture_output=True, stdin=subprocess.DEVNULL)
    return done.returncode, done.stdout


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
@pytest.mark.parametrize("command", FAILING)
def test_a_hidden_failure_is_found(shell, command):
    status, _, failure = outcome(shell, command)
    assert status == 0 and failure


@pytest.mark.parametrize("shell", SHELLS, ids=" ".join)
@pytest.mark.parametrize("command", PASSING)
def test_a_sound_command_passes_and_keeps_its_meaning(shell, command):
    assert outcome(shell, command) == (*unwatched(shell, command), None)


def random_command(dice, depth):
    def part():
        if depth and dice.random() < 0.3:
            forms = ["( {} )", "{{ {}; }}", "if true; then {}; fi", "for n in 1 2; do {}; done"]
            return dice.choice(forms).format(random_command(dice, depth - 1))
        # Each reads all its input, or the output would depend on who is quicker.
        return dice.choice(["cat", "cat 2>&1", "sed s/^/$v/", "wc -c", "X=1 cat", "cat >/dev/null", "v=$(cat)x"])

    text = part()
    for _ in range(dice.randrange(4)):
        text += dice.choice([" | ", "|", " && ", " || ", "; ", "\n", " && echo $v$? | "]) + part()
    return text


def test_random_commands_keep_their_meaning():
    dice = random.Random(0)
    for _ in range(30):
        command = random_command(dice, 2)
        assert can_watch(command)
        assert outcome(["/bin/sh"], command) == (*unwatched(["/bin/sh"], command), None), command


@pytest.mark.parametrize("command", ["a | (", "( " * 200 + "a | b" + " )" * 200])
def test_what_cannot_be_read_is_left_to_the_shell(command):
    assert watching_stages(command, Path()) == command and not can_watch(command)


def test_the_row_fails_with_the_stages_cause():
    failed, sound = run_study({"command": "no-such-program | cat"}, {"command": "yes | head -1"}).results
    assert (failed["status"], sound["status"]) == ("failed", "ok")
    assert "status 127" in failed["reason"] and "early in a pipeline" in failed["reason"]
