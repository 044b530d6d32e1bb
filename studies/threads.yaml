# Does a second core pay, and is it better spent on a thread or on a data-parallel replica?
# Widen the lists to your machine.
workloads:
  - {name: mnist-lenet, steps: 60, target: null}
contenders:
  - {name: torch, threads: [1, 2]}
  - {name: jax, threads: [1, 2]}
  - {name: torch-replicas, use: torch, devices: 2}
  - {name: jax-replicas, use: jax, devices: 2}
device: cpu
budget: 5m
why: false
