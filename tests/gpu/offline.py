"""Lets `make test-gpu` run where no package registry can be reached. It needs only Python and pip.

offline.py download WHEELS 3.12 x86_64     where there is a network
offline.py install WHEELS ENVIRONMENT      run by the interpreter that has the frameworks
"""

import importlib.metadata
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
#: The harness shares these with the frameworks, as their wheels are larger than all the others together.
BORROWED = ("numpy", "scipy")
FOR_TESTS = ("pytest", "pytest-timeout", "pluggy", "iniconfig")
#: pip takes a wheel only for a version of glibc that is named.
GLIBC_MINORS = range(5, 29)


def pins(lock):
    lines = re.findall(r"^(([\w.-]+)==.*?) *\\$", (ROOT / lock).read_text(encoding="utf-8"), re.MULTILINE)
    return [(name, line) for line, name in lines]


def download(wheels, python_version, processor):
    wanted = [line for name, line in pins("src/evenbench/remote/sites/harness.txt") if name not in BORROWED]
    wanted += [line for name, line in pins("requirements-dev.txt") if name in FOR_TESTS]
    platforms = [f"--platform=manylinux_2_{minor}_{processor}" for minor in GLIBC_MINORS]
    platforms.append(f"--platform=manylinux2014_{processor}")
    target = ["--only-binary=:all:", f"--python-version={python_version}", *platforms]
    for earlier in Path(wheels).glob("*.whl"):
        sys.exit(f"{wheels} already holds {earlier.name}. Remove the folder, or name another as WHEELS.")
    pip("download", "--no-deps", "--dest", wheels, *target, *wanted)


def install(wheels, environment):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("evenbench needs Python 3.11 or newer. Give FRAMEWORKS such an interpreter.")
    files = sorted(Path(wheels).glob("*.whl"))
    if not files:
        sys.exit(f"{wheels} holds no wheels. Fill it where there is a network: make gpu-wheels WHEELS={wheels}")
    venv.create(environment, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    for name in BORROWED:
        try:
            source = Path(importlib.metadata.distribution(name).locate_file(""))
        except importlib.metadata.PackageNotFoundError:
            sys.exit(f"{sys.executable} lacks {name}, which the tests borrow. Install it there.")
        for folder in (source / name, source / f"{name}.libs"):
            if folder.exists():
                (packages / folder.name).symlink_to(folder)
    (packages / "evenbench.pth").write_text(f"{ROOT / 'src'}\n", encoding="utf-8")
    # pip's own wheel can be run, so the interpreter need not have pip.
    carried_pip = next(Path(wheels).glob("pip-*.whl")) / "pip"
    flags = ["--quiet", "--disable-pip-version-check", "--root-user-action=ignore", "--no-index", "--no-deps"]
    if subprocess.run([f"{environment}/bin/python", carried_pip, "install", *flags, *files]).returncode:
        version = "{}.{}".format(*sys.version_info)
        sys.exit(f"These wheels don't install. Make them for this Python: make gpu-wheels PYTHON_VERSION={version}")


def pip(*arguments):
    sys.exit(subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode)


if __name__ == "__main__":
    {"download": download, "install": install}[sys.argv[1]](*sys.argv[2:])
