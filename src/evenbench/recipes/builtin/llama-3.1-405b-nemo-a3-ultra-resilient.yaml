base: llama-3.1-405b-nemo-a3-ultra
summary: Llama 3.1 405B in NeMo, with Google Cloud's Resiliency library
machine: {base: a3-ultra, plugin: v1.0.5}
nodes: 54
image: us-central1-docker.pkg.dev/deeplearning-images/reproducibility/pytorch-gpu-goodput:nemo24.12.01-2025-08-07
launch: ../scripts/resiliency.sh
needs: [jobset, bucket, python]
orchestrators: [kubernetes]
settings:
  precision: bf16
  batch_size: 432
  pipeline_parallel: 18
  virtual_stages: 7
  heartbeat_s: 720
  gradients: fp32
  steps: 500
  checkpoint_every: 25
  checkpoints: ""
  kill_at: 0
  restarts: 20
  supervisor: false
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/training/a3ultra/llama31_405b/nemo-gke-resiliency/nemo2412/recipe
differs: It trains on made-up tokens without overlap tuning, and restarts workers in place unless `supervisor` is set. The source also saves to local disks every 5 steps.
