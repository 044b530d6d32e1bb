base: mixtral-8x7b-nemo-a3-ultra
summary: Mixtral 8x7B in NeMo, with Google Cloud's Resiliency library
machine: {base: a3-ultra, plugin: v1.0.5}
nodes: 4
image: us-central1-docker.pkg.dev/deeplearning-images/reproducibility/pytorch-gpu-goodput:nemo24.12.01-2025-08-07
launch: ../scripts/resiliency.sh
needs: [jobset, bucket, python]
orchestrators: [kubernetes]
settings:
  batch_size: 32
  micro_batch_size: 1
  tensor_parallel: 8
  expert_parallel: 1
  expert_capacity: 0
  steps: 1000
  checkpoint_every: 100
  gradients: fp32
  checkpoints: ""
  kill_at: 0
  restarts: 20
  heartbeat_s: 600
  supervisor: false
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/training/a3ultra/mixtral_8x7b/nemo-gke-resiliency/nemo2407/recipe
differs: It trains on made-up tokens without overlap tuning, and restarts workers in place unless `supervisor` is set.
