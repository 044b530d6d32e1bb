"""What the runtimes that can't be installed here are asked, with stand-ins that run the command on this machine."""

import json
import os
from pathlib import Path

import pytest
from services import write_program
from support import run_study, text_of

from evenbench.envs import Image
from evenbench.envs.enroot import import_address
from evenbench.envs.images import container_command

#: As Enroot does, it starts in the root folder, with none of the caller's variables, and refuses a space in a mount.
ENROOT = r"""
here=${0%/*}; verb=$1; shift
case $verb in
import) [ "$1 $3" = "--output docker://nvcr.io#nvidia/pytorch:25.06" ] && echo layers >"$2" ;;
create) [ -f "$3" ] && mkdir "$here/$2.container" ;;
remove) rmdir "$here/$2.container" ;;
start)
    while [ "${1#--}" != "$1" ]; do
        case $1$2 in --mount*" "*) exit 1 ;; --rw*) shift ;; *) shift 2 ;; esac
    done
    [ -f "$1" ] || [ -d "$here/$1.container" ] || exit 1
    shift; cd /; exec env -i PATH=/usr/bin:/bin "$@"
esac
"""
SINGULARITY = r"""
[ "$1" = pull ] && { echo layers >"$2"; exit; }
[ "$1 $2" = "exec --cleanenv" ] || exit 1
while [ "$1" != /bin/sh ]; do shift; done
exec env -i PATH=/usr/bin:/bin "$@"
"""


@pytest.mark.slow
@pytest.mark.parametrize(("program", "runtime"), [("enroot", "auto"), ("enroot", "pyxis"), ("singularity", "auto")])
def test_an_image_on_slurm_gets_the_sites_variables_and_leaves_no_container(program, runtime, home, monkeypatch):
    programs = Path("bin").absolute()
    write_program(programs / program, ENROOT if program == "enroot" else SINGULARITY)
    write_program(programs / "podman", "exit 1")
    Path("a folder").mkdir()
    monkeypatch.chdir("a folder")
    variables = {"PATH": f"{programs}:{os.environ['PATH']}", "SLURM_JOB_ID": "1", "NCCL_IB_HCA": "mlx5"}
    variables |= {"LISTED": "listed", "OTHER": "other", "EVENBENCH_SITE_VARIABLES": json.dumps(["LISTED"])}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    command = 'echo "[$NCCL_IB_HCA $LISTED $OTHER ${PWD##*/}]"'
    run = run_study({"image": "nvcr.io/nvidia/pytorch:25.06", "runtime": runtime, "command": command})
    assert run.ok, run.results
    assert "[mlx5 listed  a folder]" in text_of(run.path / "logs")
    assert not list(programs.glob("*.container"))


def test_enroot_is_told_which_part_of_a_name_is_the_registry():
    names = ["ubuntu:24.04", "vllm/vllm-openai", "docker.io/library/python", "host:5000/a/b", "dockerd://mine"]
    addresses = ["ubuntu:24.04", "vllm/vllm-openai", "library/python", "host:5000#a/b"]
    assert list(map(import_address, names)) == [*(f"docker://{address}" for address in addresses), "dockerd://mine"]


def test_a_container_gets_the_machines_adapters_where_it_has_some(monkeypatch):
    monkeypatch.setattr("evenbench.envs.images.RDMA_DEVICES", Path("infiniband"))

    def flags():
        return container_command(Image(runtime="docker", reference="id"), None, [], Path("/"), True, [])[0]

    assert not any("memlock" in flag for flag in flags())
    Path("infiniband").mkdir()
    Path("infiniband/uverbs0").touch()
    assert {"--device=infiniband", "--cap-add=IPC_LOCK", "--ulimit=memlock=-1:-1"} <= set(flags())
