import torch
from setting import DECAY, INPUTS, LABELS, LENET, LR, MOMENTUM, START, VARIANT, groups
from torch.nn import functional as f

torch.set_flush_denormal(True)
layout = torch.channels_last if "channels_last" in VARIANT else torch.contiguous_format
inputs, labels = torch.from_numpy(INPUTS), torch.from_numpy(LABELS).long()
w = {name: torch.tensor(value) for name, value in START.items()}
for name, value in w.items():
    value = value.permute(3, 2, 0, 1).contiguous(memory_format=layout) if value.ndim == 4 else value.t().contiguous()
    w[name] = value.requires_grad_()
kernel = {name: True for name in ("fused", "foreach") if name in VARIANT}
optimizer = torch.optim.SGD(w.values(), LR, MOMENTUM, nesterov=True, weight_decay=DECAY, **kernel)


def loss_of(x, y):
    if LENET:
        x = x.permute(0, 3, 1, 2) if "channels_last" in VARIANT else x.view(-1, 1, 28, 28)
        x = f.max_pool2d(f.conv2d(x, w["conv1.weight"], w["conv1.bias"]), 2)
        x = f.max_pool2d(f.conv2d(x, w["conv2.weight"], w["conv2.bias"]), 2).permute(0, 2, 3, 1).flatten(1)
    x = f.linear(x, w["dense1.weight"], w["dense1.bias"]).relu_()
    return f.cross_entropy(f.linear(x, w["dense2.weight"], w["dense2.bias"]), y)


update = torch.compile(optimizer.step) if "compile_all" in VARIANT else optimizer.step
if {"compile", "compile_all"} & set(VARIANT):
    loss_of = torch.compile(loss_of)
for group in groups():
    for rows in torch.from_numpy(group):
        optimizer.zero_grad()
        loss_of(inputs.index_select(0, rows), labels[rows]).backward()
        update()
