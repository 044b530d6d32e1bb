"""Devices are found under the names that NVML, ROCm, JAX and the clouds give them."""

import pytest

from evenbench.flops.architectures import BUILT_IN, architecture_of
from evenbench.flops.peaks import accelerator_in, peak_tflops, table


@pytest.mark.parametrize(
    ("device", "tflops"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA GH200 480GB", 989),
        ("NVIDIA H20-3e", 148),
        ("NVIDIA B300 SXM6 AC", 2250),
        ("NVIDIA GB300", 2500),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA A10", 125),
        ("NVIDIA L40", 181.05),
        ("NVIDIA GeForce RTX 4090", 165.2),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 467.8),
        ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 503.8),
        ("AMD Instinct MI250X/MI250", 191.5),
        ("TPU v5 lite", 197),
        ("v5litepod-256", 197),
        ("TPU v5", 459),
        ("v5p-128", 459),
        ("TPU v6 lite", 918),
        ("TPU7x", 1153.5),
    ],
)
def test_a_device_has_its_own_bf16_peak(device, tflops):
    assert peak_tflops(device, "bf16") == tflops


def test_a_card_has_no_peak_in_a_precision_that_it_lacks():
    assert (peak_tflops("Tesla V100-PCIE-32GB", "fp16"), peak_tflops("Tesla V100-PCIE-32GB", "bf16")) == (112, None)


@pytest.mark.parametrize(
    "device",
    [
        "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
        "nvidia-h100-80gb-3g.40gb",
        "NVIDIA A10-4Q",
        "GRID A100-20C",
        "Standard_ND96asr_v4",
        "NVIDIA GeForce RTX 4090 Laptop GPU",
        "NVIDIA GeForce RTX 4090 D",
        "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    ],
)
def test_a_slice_or_a_relative_does_not_get_the_cards_peak(device):
    assert accelerator_in(device) is None


def test_a_stored_name_finds_its_own_row():
    assert [accelerator_in(name) for name in table()] == list(table())


@pytest.mark.parametrize(
    ("name", "billions"), [("qwen3-30b-a3b", 30.5), ("qwen3-235b-a22b", 235), ("nemotron-4-340b", 341)]
)
def test_a_built_in_model_has_its_published_size(name, billions):
    assert BUILT_IN[name].parameters() / 1e9 == pytest.approx(billions, rel=0.005)


@pytest.mark.parametrize(("name", "billions"), [("DeepSeek V3", 37), ("kimi-k2", 32), ("gpt-oss-120b", 5.1)])
def test_a_token_passes_the_published_count_of_active_parameters(name, billions):
    assert architecture_of(name).flops_per_sample(1) / 6e9 == pytest.approx(billions, rel=0.02)
