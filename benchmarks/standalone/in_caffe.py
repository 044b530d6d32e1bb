import os
from pathlib import Path

import caffe
from caffe import layers
from setting import DECAY, IMAGES, LABELS, LENET, LR, MOMENTUM, VARIANT, groups

os.chdir(Path(os.environ["EVENBENCH_JOB"]).parent)
images, labels, net = IMAGES.reshape(-1, 1, 28, 28), LABELS.astype("float32"), caffe.NetSpec()
if "memory" in VARIANT:
    net.x, net.y = layers.MemoryData(batch_size=100, channels=1, height=28, width=28, ntop=2)
else:
    net.x, net.y = layers.Input(shape=[{"dim": [100, 1, 28, 28]}, {"dim": [100]}], ntop=2)
x, xavier = net.x, {"weight_filler": {"type": "xavier"}}
for filters in (20, 50) if LENET else ():
    x = layers.Pooling(layers.Convolution(x, num_output=filters, kernel_size=5, **xavier), kernel_size=2, stride=2)
x = layers.ReLU(layers.InnerProduct(x, num_output=500 if LENET else 1000, **xavier), in_place=True)
net.loss = layers.SoftmaxWithLoss(layers.InnerProduct(x, num_output=10, **xavier), net.y)
Path("net").write_text(str(net.to_proto()))
rates = f"base_lr: {LR} momentum: {MOMENTUM} weight_decay: {DECAY}"
Path("solver").write_text(f'net: "net" type: "Nesterov" lr_policy: "fixed" {rates}')
solver = caffe.get_solver("solver")
if "memory" in VARIANT:
    solver.net.set_input_arrays(images, labels)
    for _ in groups():
        solver.step(10)
for group in groups():
    for rows in group:
        solver.net.blobs["x"].data[...], solver.net.blobs["y"].data[...] = images[rows], labels[rows]
        solver.step(1)
