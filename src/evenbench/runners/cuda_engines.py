"""Gives vLLM, SGLang and TensorRT-LLM the conditions that they are built for, alike."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from pathlib import Path

from evenbench import trial

#: vLLM serves with one thread only if none of these is set, and warns that more would spin and slow it down.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
#: Where they keep what they compiled and tuned for a model. vLLM puts PyTorch's cache there too.
MODEL_CACHES = ("VLLM_CACHE_ROOT", "SGLANG_CACHE_DIR")
#: Where the driver's library lies on Debian, Red Hat, Arch, WSL and GKE.
DRIVER_FOLDERS = (
    f"/usr/lib/{platform.machine()}-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
)
#: pip may pair a compiler with the headers of an earlier minor version, which NVIDIA's C++ library would refuse.
MIXED_VERSIONS_FLAG = "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"


def set_conditions(threads: int) -> None:
    """Prepare this process's variables, which the engine inherits. The working folder must be the trial's own."""
    _leave_threads_to_engine(threads)
    for name in MODEL_CACHES:
        os.environ[name] = os.path.abspath(name.lower())
    # FlashInfer's kernels take minutes to build and suit any model, so they count as installed, for both engines.
    os.environ.setdefault("FLASHINFER_WORKSPACE_BASE", os.path.expanduser("~"))
    _use_toolkit_of_wheels()


def find_nvcc() -> str | None:
    """Return the compiler that the engines will run, looking where they look."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if home:
        return shutil.which(f"{home}/bin/nvcc")
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def number_gpus() -> None:
    """Name the visible GPUs by index. Given UUIDs, SGLang goes without its own all-reduce, which is the fast one."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if len(names) < 2 or not all(name.startswith("GPU-") for name in names):
        return
    import pynvml

    pynvml.nvmlInit()
    uuids = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            uuids.append(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError:  # CUDA does not count a GPU that we may not open.
            continue
    indices = [index for name in names for index, uuid in enumerate(uuids) if uuid.startswith(name)]
    if len(indices) == len(names):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, indices))


def _leave_threads_to_engine(threads: int) -> None:
    """Drop the harness's counts, but keep a study's other choice. The engine still has only the trial's cores."""
    dropped = [name for name in THREAD_VARIABLES if os.environ.get(name) == str(threads)]
    for name in dropped:
        del os.environ[name]
    trial.describe(unset_env=dropped)


def _use_toolkit_of_wheels() -> None:
    """Point the engine at the CUDA toolkit among its own packages, where it would not look by itself."""
    found = (nvcc for folder in sys.path for nvcc in Path(folder).glob("nvidia/cu*/bin/nvcc"))
    nvcc = next(found, None)
    if nvcc is None:
        return
    home = nvcc.parents[1].absolute()
    os.environ["CUDA_HOME"] = str(home)
    os.environ["NVCC_APPEND_FLAGS"] = f"{os.environ.get('NVCC_APPEND_FLAGS', '')} {MIXED_VERSIONS_FLAG}".strip()
    # A linker asks for libNAME.so, and the wheels and the driver have only libNAME.so.N.
    links = Path("cuda_links").absolute()
    links.mkdir()
    for library in [*(home / "lib").glob("lib*.so.*"), *_driver_libraries()]:
        link = links / f"{library.name.partition('.so')[0]}.so"
        if not link.exists():
            link.symlink_to(library)
    os.environ["LIBRARY_PATH"] = os.pathsep.join(filter(None, (str(links), os.environ.get("LIBRARY_PATH"))))


def _driver_libraries() -> list[Path]:
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)), *DRIVER_FOLDERS]
    libraries = [Path(folder, "libcuda.so.1").absolute() for folder in folders]
    return [library for library in libraries if library.exists()]
