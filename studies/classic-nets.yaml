# The 2016 comparison of four frameworks at its own settings, with PyTorch for Torch7, and JAX beside them.
# Its 15 epochs take half an hour on two fast cores. For a few minutes, add: --set epochs=1
workloads: [mnist-mlp, mnist-lenet]
contenders: [torch, tensorflow, caffe, dl4j, jax]
budget: 12h
why: false
