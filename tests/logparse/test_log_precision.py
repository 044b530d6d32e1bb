"""A job is held to the peak of the precision in which its matrix products ran."""

import pytest
from log_support import read, written

JOB = {"accelerator": "B200", "devices": 1, "batch_size": 1, "flops_per_sample": 9e14}
STEPS = "".join(f"completed step: {step}, seconds: 1.0, loss: 2\n" for step in range(9))


@pytest.mark.parametrize(
    ("opening", "peak"),
    [
        ("fp8: null\nfp4 .... None\nfp8_hybrid: true\nfp8_recipe: mxfp8\nConfig param quantization: ", 2250),
        ("Converted Linear layers to MXFP8Linear", 4500),
        ("Converted modules to use dynamic mxfp8_rceil quantization for grouped_mm and linear ops", 4500),
        ("Converted GroupedExperts to use dynamic float8 rowwise quantization with scaled grouped GEMMs", 4500),
        ("Swapped to Float8Linear layers", 4500),
        ("FP8 training enabled (tensorwise scaling)", 4500),
        ("fp8 ........ hybrid", 4500),
        ("fp8_hybrid ........ True", 4500),
        ("precision: transformer-engine", 4500),
        ("mixed_precision: fp8", 4500),
        ("Config param quantization: te_mxfp8", 4500),
        ("Config param quantization: int8", 4500),
        ("Converted Linear layers to NVFP4Linear", 9000),
        ("fp8 ........ None\nfp4 ........ e2m1", 9000),
        ("Config param quantization: te_nvfp4", 9000),
        ("Config param quantization: intmp", None),
        ("mfu: N/A", None),
    ],
)
def test_the_lowest_precision_that_a_log_names_chooses_the_peak(opening, peak):
    found = read(written(f"dtype: bfloat16\n{opening}\n{STEPS}"), **JOB)
    assert found.get("mfu") == (peak and pytest.approx(900 / peak))
    assert ("give --precision" in found["warnings"]) == (peak is None)


def test_a_precision_that_a_device_lacks_gives_no_mfu():
    found = read(written(f"bf16: true\nfp4: e2m1\n{STEPS}"), **JOB | {"accelerator": "H100"})
    assert "mfu" not in found
    assert "no peak is known for H100 in fp4" in found["warnings"]
