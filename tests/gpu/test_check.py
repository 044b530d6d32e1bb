"""Attaching to unedited scripts, and the check in TF32 and bfloat16: honest pairs pass, and mistakes are caught."""

import shlex
from pathlib import Path

import pytest
from support import SCRIPTS

IN_TORCH = shlex.quote(str(Path(__file__).with_name("train.py")))
IN_JAX = shlex.quote(str(SCRIPTS / "unedited/with_optax.py"))


def assert_passes(row, precision, device):
    check = row["check"]
    assert (check["status"], check["by"]) == ("same", "updates"), check["hint"]
    if precision == "bf16" or device == "cpu":  # Nor has every GPU TF32.
        assert (check["agreement"] == "precision") == (precision == "bf16")


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_pytorch_scripts(compare, python_with, device, precision):
    def changed(name, *changes):
        return {
            "name": name,
            "python": python_with("torch"),
            "command": f"python {IN_TORCH} {device} {shlex.join(changes)}",
        }

    mistakes = [changed(name, precision, name) for name in ("late-rate", "long-gradient")]
    rows = compare(changed("float32"), changed("honest", precision, "autotuned"), *mistakes)
    assert_passes(rows["honest"], precision, device)
    late, long = rows["late-rate"]["check"], rows["long-gradient"]["check"]
    assert (late["status"], late["cause"], late["step"]) == ("different", "learning-rate", 33)
    assert (long["status"], long["by"], long["step"]) == ("different", "updates", 1)


def test_jax_scripts_whose_default_is_tf32(compare, python_with, device):
    def changed(name, flags=""):
        return {"name": name, "python": python_with("jax", "optax"), "command": f"python {IN_JAX} {flags}"}

    exact = changed("float32") | {"env": {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}}
    honest = [changed("tf32"), changed("bf16", "--dtype bfloat16")]
    mistakes = [changed("tf32-rate", "--rate 0.13"), changed("bf16-rate", "--dtype bfloat16 --rate 0.13")]
    rows = compare(exact, *honest, *mistakes)
    for precision in ("tf32", "bf16"):
        assert_passes(rows[precision], precision, device)
        assert rows[f"{precision}-rate"]["check"]["status"] == "different"
