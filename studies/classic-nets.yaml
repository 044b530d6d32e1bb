# The 2016 comparison of four frameworks at its own settings, with PyTorch for Torch7, and JAX beside them.
# Its 15 epochs take hours on two cores. For 20 minutes, add: --set epochs=1 --rounds 5
workloads: [mnist-mlp, mnist-lenet]
contenders: [torch, tensorflow, caffe, dl4j, jax]
budget: 12h
full_rounds: 3
