"""A convnet with zero biases on images with a blank background. Its arguments name changes to it."""

import sys

import torch
from torch import nn
from torch.nn import functional

changes = sys.argv[1:]


class FftConv(nn.Conv2d):
    """The same convolution by another of cuDNN's algorithms."""

    def forward(self, x):
        size = x.shape[-2:]
        spectra = torch.einsum("bihw,oihw->bohw", torch.fft.rfft2(x), torch.fft.rfft2(self.weight, size).conj())
        lost = self.kernel_size[0] - 1
        return torch.fft.irfft2(spectra, size)[..., :-lost, :-lost] + self.bias[:, None, None]


y = torch.randint(3, (512,))
x = torch.zeros(512, 1, 16, 16)
x[:, 0, 6:10, 6:10] = torch.rand(512, 4, 4)
x[torch.arange(512), 0, 6 + y, 6:10] += 1
conv = FftConv if "fft" in changes else nn.Conv2d
dropout = nn.Dropout(0.2 if "dropout" in changes else 0)
layers = [conv(1, 8, 3), nn.ReLU(), conv(8, 12, 3), nn.ReLU(), nn.Flatten(), dropout, nn.Linear(12 * 12 * 12, 3)]
model = nn.Sequential(*layers)
biases = [nn.init.zeros_(tensor) for tensor in model.parameters() if tensor.ndim == 1]
weights = [tensor for tensor in model.parameters() if tensor.ndim > 1]
rate = 1e-3 if "adam" in changes else 0.02
groups = [{"params": weights}, {"params": biases}]
optimizer = torch.optim.Adam(groups, rate) if "adam" in changes else torch.optim.SGD(groups, rate)
if "other-draws" in changes:
    torch.rand(3)

for step, (inputs, labels) in enumerate(zip(x.split(16), y.split(16), strict=True), 1):
    optimizer.zero_grad()
    smoothing = 0.03 if "smoothed" in changes or ("late-smoothed" in changes and step > 16) else 0.0
    functional.cross_entropy(model(inputs), labels, label_smoothing=smoothing).backward()
    if "bias-gradient" in changes:
        biases[0].grad *= 1.5
    optimizer.step()
