# One fit and one predict of the Keras 3 suite, native and on each backend: tiny on a CPU, full where a GPU has room.
# `keras-suite` in their place runs all ten.
workloads: [bert-fit, gemma-predict]
contenders: [torch, keras-jax, keras-tensorflow, keras-torch]
rounds: 4
why: false
