"""The README's commands on stand-in machines: each plans a build that fits, or is refused with the cause."""

import platform

import pytest
import stand_in_gpus

from evenbench.api.doctor import examine
from evenbench.envs import lines
from evenbench.envs.catalog import definitions
from evenbench.envs.cuda_fit import OLDER_BUILDS, needs_of, require_fit
from evenbench.envs.locks import lock_for
from evenbench.errors import UnavailableError
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.system import machine
from evenbench.util.progress import Progress

pytestmark = pytest.mark.skipif(lines.this_platform() != "linux-64", reason="the older builds are for x86-64 Linux")
TORCH = "torch==2.10.0"
CUDNN = "nvidia-cudnn-cu12==9.10.2.21"
COMMANDS = [
    ("mnist-mlp", ["torch", "jax", "tensorflow"]),
    ("mnist-lenet", ["torch", "caffe", "dl4j"]),
    ("word2vec", []),
    ("spark-mlp", []),
    ("keras-suite", ["torch", "keras-jax"]),
    ("llm-serve", ["llama.cpp", "transformers"]),
    ("llm-pretrain", []),
]


def planned(workload, contenders):
    return make_plan(document_for(Request(workload, contenders=contenders))).comparisons[0].contenders


@pytest.mark.parametrize(
    ("kind", "driver", "torch", "jax"),
    [
        ("H100", 580, [], []),
        ("B200", 580, [], []),
        ("B200", 570, [TORCH], []),
        ("H100", 535, [TORCH], []),
        ("T4", 525, [TORCH], []),
        ("V100", 580, [TORCH], [CUDNN]),
        ("V100", 535, [TORCH], [CUDNN]),
        ("A100", 470, "needs driver 525 or later, and this is 470.54.03", "needs driver 525"),
        ("P100", 550, "needs compute capability 7.0, and the Tesla P100", "compute capability 7.0"),
    ],
)
def test_the_build_is_chosen_by_the_driver_and_the_gpu(monkeypatch, kind, driver, torch, jax):
    stand_in_gpus.install(monkeypatch, kind, driver=driver)
    for contender, expected in zip(planned("mnist-mlp", ["torch", "jax"]), (torch, jax), strict=True):
        if isinstance(expected, str):
            assert expected in contender.skip and "`device: cpu`" in contender.skip
        else:
            assert (contender.device, contender.skip, contender.packages) == ("cuda", None, expected)
    said = " ".join(f"{found.fact} {found.advice}" for found in examine() if found.topic == "builds")
    assert all(part in said for part in ([torch] if isinstance(torch, str) else torch))
    assert bool(said) == bool(torch or kind == "B200")  # Keras 2 is older than Blackwell.


@pytest.mark.parametrize("gpus", ["1", "8", "MIG", "GB10"])
def test_the_readmes_commands_plan_with_their_defaults_on_gpus(monkeypatch, gpus):
    cards = stand_in_gpus.install(monkeypatch, *{"8": ["H100"] * 8, "GB10": ["GB10"]}.get(gpus, ["A100"]), driver=580)
    if gpus == "MIG":
        cards[0].divide(7)
    for workload, names in COMMANDS:
        contenders = planned(workload, names)
        assert [each.skip for each in contenders] == [None] * len(contenders), workload
        assert len({each.device for each in contenders}) == 1, workload
    assert planned("llm-pretrain", [])[-1].params["devices"] == (2 if gpus == "8" else 1)
    assert "cuda-version" in definitions()["llama.cpp"].lock_file("serving", "cuda").read_text()


def test_the_readmes_commands_plan_with_their_defaults_on_a_mac(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    devices = {workload: {each.device for each in planned(workload, names)} for workload, names in COMMANDS}
    assert devices == {workload: {"mps" if workload == "llm-serve" else "cpu"} for workload, _ in COMMANDS}
    assert "mps" in definitions()["llama.cpp"].lock_file("serving", "mps").with_suffix(".in").read_text()


def test_an_engine_with_no_older_build_is_skipped_and_a_users_own_pin_is_judged_by_its_lock(monkeypatch):
    stand_in_gpus.install(monkeypatch, "H100", driver=550)
    vllm, transformers = planned("llm-serve", ["vllm", "transformers"])
    assert "CUDA 13, which needs driver 580" in vllm.skip and "device: cpu" not in vllm.skip
    assert transformers.packages == [TORCH]
    with pytest.raises(UnavailableError, match="needs driver 580"):
        require_fit(definitions()["torch"].lock_file("nets", "cuda").read_text())
    require_fit("nvidia-cuda-runtime-cu12==12.6.77 \\\ntorch==2.7.1 \\\n")


def test_the_build_fits_the_contenders_own_gpu_whatever_else_it_pins(monkeypatch):
    stand_in_gpus.install(monkeypatch, "A100", "V100")
    on_v100 = {"name": "b", "use": "torch", "packages": ["numpy==2.2"], "env": {"CUDA_VISIBLE_DEVICES": "1"}}
    plan = make_plan(document_for(Request({"workloads": ["mnist-mlp"], "contenders": ["torch", on_v100]})))
    assert [each.packages for each in plan.contenders] == [[], ["numpy==2.2", TORCH]]


def test_an_amd_gpu_is_named_with_the_way_to_use_it(monkeypatch, tmp_path):
    for node, version in enumerate((0, 90402, 90010)):
        (folder := tmp_path / f"kfd/kfd/topology/nodes/{node}").mkdir(parents=True)
        (folder / "properties").write_text(f"gfx_target_version {version}\ndrm_render_minor {127 + node}\n")
    (folder := tmp_path / "drm/renderD128/device").mkdir(parents=True)
    (folder / "product_name").write_text("AMD Instinct MI300X\n")
    monkeypatch.setattr(machine, "SYS_CLASS", tmp_path)
    (found,) = [finding for finding in examine() if finding.topic == "devices"]
    assert found.fact == "cpu, 1 × AMD Instinct MI300X, 1 × AMD gfx90a" and "`python:`" in found.advice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "use", "family"),
    [
        *(("torch", "torch", family) for family in ("nets", "foundation", "pretrain", "inference")),
        *(("torch", "keras-torch", family) for family in ("nets", "foundation")),
        ("torch", "transformers", "serving"),
        *(("jax", use, family) for use, family in (("jax", "nets"), ("keras-jax", "foundation"))),
        ("tensorflow", "tensorflow", "nets"),
        ("onnxruntime-gpu", "onnxruntime", "inference"),
    ],
)
def test_each_older_build_resolves_and_needs_no_more_than_it_is_said_to(asked, use, family):
    older = OLDER_BUILDS[asked]
    needs = needs_of(lock_for(definitions()[use].lock_file(family, "cuda"), [older.pin], Progress()))
    assert needs.cuda.major == 12 and needs.cuda >= older.needs.cuda and needs.oldest_gpu <= older.needs.oldest_gpu
