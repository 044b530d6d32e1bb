# Is every node sound, as fast as the rest, and as fast as it should be? Is every link?
#   evenbench run studies/accept-cluster.yaml --site NAME
# The site is a Slurm or Kubernetes one of your config, with `gpus`. Send acceptance.html to your provider.
each_node: true
workloads:
  - {name: burn-in, duration: 10m}    # first, so that the rest is timed on warm GPUs
  - matmul
  - memory-bandwidth
  - host-to-device
  - {name: all-reduce, message_bytes: [1MiB, 64MiB, 1GiB]}
  - {name: all-gather, message_bytes: 1GiB}
  - {name: all-to-all, message_bytes: 1GiB}
  - links
  - nccl-tests                        # these two run where they are installed
  - dcgm-diag
contenders:
  - {name: torch, nodes: all}         # on each node's GPUs, and then on all nodes together
rounds: 5
# These are placeholders for nodes of 8 H100s, not measurements. Put your contract's figures in their place.
expect:
  - {workload: matmul, across_nodes: false, metric: mfu, at_least: 55%}
  - {workload: all-reduce, params: {message_bytes: 1GiB}, across_nodes: false, metric: bus_bytes_per_s, at_least: 350GB/s}
  - {workload: all-reduce, params: {message_bytes: 1GiB}, across_nodes: true, metric: bus_bytes_per_s, at_least: 100GB/s}
