"""cuDNN may convolve by FFT in one contender and directly in another, which zero biases would turn into other work."""

import shlex

import numpy as np
import pytest
from support import SCRIPTS, checks_and_steps, run_study, save_bars

pytestmark = pytest.mark.slow
SCRIPT = shlex.quote(str(SCRIPTS / "unedited/convnet_torch.py"))
LIFTED = "with zero biases lifted to 0.01"
#: The built-in runner, with the script's convolution in place of PyTorch's.
RUNNER_WITH_FFT = """
import runpy, torch
from evenbench import trial

def by_fft(self, x):
    size, lost = x.shape[-2:], self.kernel_size[0] - 1
    spectra = torch.einsum("bihw,oihw->bohw", torch.fft.rfft2(x), torch.fft.rfft2(self.weight, size).conj())
    return torch.fft.irfft2(spectra, size)[..., :-lost, :-lost] + self.bias[:, None, None]

torch.nn.Conv2d.forward = by_fft
trial.job["options"] = {"compile": False}
runpy.run_module("evenbench.runners.torch.nets", run_name="__main__")
"""


def changed(*changes):
    return {"name": " ".join(changes) or "direct", "use": "torch", "command": f"python {SCRIPT} {' '.join(changes)}"}


def assert_same_when_lifted(check):
    assert (check["status"], check["by"]) == ("same", "updates"), check["hint"]
    assert check["covered"].endswith(LIFTED) and check["error"] < 3e-3


def test_an_fft_is_the_same_work_and_hides_no_small_mistake():
    mistakes = [changed("fft", "smoothed"), changed("fft", "late-smoothed"), changed("bias-gradient")]
    checks, _ = checks_and_steps(changed(), changed("fft"), *mistakes)
    assert_same_when_lifted(checks.pop("fft"))
    assert [(check["status"], check["step"]) for check in checks.values()] == [
        ("different", step) for step in (1, 20, 1)
    ]


@pytest.mark.parametrize(
    ("baseline", "contender"),
    [(["adam", "fft"], ["adam"]), (["dropout"], ["dropout", "fft", "other-draws"])],
    ids=["baseline-by-fft", "other-dropout-masks"],
)
def test_it_also_is_under_adam_and_with_dropout(baseline, contender):
    checks, _ = checks_and_steps(changed(*baseline), changed(*contender))
    assert_same_when_lifted(*checks.values())


def test_it_also_is_between_built_in_runners(tmp_path):
    (tmp_path / "with_fft.py").write_text(RUNNER_WITH_FFT)
    random = np.random.default_rng(0)
    images = np.zeros((640, 12, 12, 3), "float32")
    images[:, 4:8, 4:8] = random.random((640, 4, 4, 3))
    layers = [{"conv": 8, "kernel": 3}, "relu", {"dense": 3}]
    workload = {"name": "blank", "layers": layers, "data": save_bars("blank.npz", x_train=images), "steps": 12}
    by_fft = {"name": "fft", "use": "torch", "command": "python with_fft.py"}
    run = run_study("jax", by_fft, workloads=[workload], device="cpu", rounds=0, threads=1)
    assert_same_when_lifted(run.results[1]["check"])
