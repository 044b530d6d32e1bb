"""Real conda-forge and Maven builds, and what a machine may lack."""

import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import run_study, save_kinship

from evenbench.envs import java
from evenbench.envs.locked import ensure_environment
from evenbench.errors import EvenbenchError
from evenbench.util.progress import Progress

JAR = "maven:commons-lang:commons-lang:2.6"
PROGRAM = """class Hello { public static void main(String[] given) {
    System.out.println(org.apache.commons.lang.StringUtils.reverse("olleh")); } }"""


def only(run, folder):
    return next((run.path / folder).iterdir()).read_text()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_a_missing_compiler_or_index_is_a_skipped_row_that_says_what_to_do(home, monkeypatch, closed_port):
    for name, value in {"CC": "gone", "CXX": "gone", "UV_DEFAULT_INDEX": closed_port, "UV_HTTP_RETRIES": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    rows = run_study("word2vec-c", "fasttext", "gensim", workloads=[save_kinship(6000)]).results
    assert [row["status"] for row in rows] == ["skipped"] * 3
    assert "a C compiler" in rows[0]["reason"] and "apt install" in rows[1]["reason"]
    assert "Check the network" in rows[2]["reason"]


@pytest.mark.slow
def test_a_maven_repository_that_is_down_is_a_skipped_row(home, monkeypatch, closed_port):
    mirror = f"<mirror><id>down</id><mirrorOf>*</mirrorOf><url>{closed_port}</url></mirror>"
    Path(".m2").mkdir()
    Path(".m2/settings.xml").write_text(f"<settings><mirrors>{mirror}</mirrors></settings>")
    monkeypatch.setenv("MAVEN_OPTS", f"-Duser.home={Path.cwd()}")
    (row,) = run_study("dl4j", workloads=[save_kinship(6000)]).results
    assert row["status"] == "skipped"
    assert "name a mirror" in row["reason"]


@pytest.mark.slow
def test_jars_are_locked_by_hash_and_a_jdk_is_provided_where_there_is_none(monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(java, "shutil", SimpleNamespace(which=lambda _: None))
    Path("Hello.java").write_text(PROGRAM)
    run = run_study({"name": "hello", "packages": [JAR], "command": "command -v java; java Hello.java"})
    where, said = only(run, "logs").splitlines()
    assert (said, "/envs/java-" in where) == ("hello", True)
    assert only(run, "locks").startswith(f"{JAR} --hash=sha256:50f11b09")
    with pytest.raises(EvenbenchError, match="not the jar that was locked"):
        ensure_environment("changed", f"{JAR} --hash=sha256:{'0' * 64}\n", Progress())


@pytest.mark.slow
def test_conda_forge_packages_are_locked_by_hash_and_used(home):
    run = run_study({"name": "packer", "packages": ["conda:zstd=1.5"], "command": "command -v zstd; zstd --version"})
    assert only(run, "logs").startswith(str(home)) and "v1.5" in only(run, "logs")
    lock = only(run, "locks")
    assert "://" not in lock
    assert run.results[0]["setup"]["downloads"] == "cold"
    with pytest.raises(EvenbenchError, match="cannot install"):
        ensure_environment("changed", f"{lock.splitlines()[-1][:-64]}{'0' * 64}\n", Progress())
