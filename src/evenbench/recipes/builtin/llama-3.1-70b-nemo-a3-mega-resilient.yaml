base: llama-3.1-70b-nemo-a3-mega
summary: Llama 3.1 70B in NeMo, with Google Cloud's Resiliency library
machine: {base: a3-mega, plugin: v1.0.7}
nodes: 16
image: us-central1-docker.pkg.dev/deeplearning-images/reproducibility/pytorch-gpu-goodput:nemo24.12.01-2025-08-07
launch: ../scripts/resiliency.sh
needs: [jobset, bucket, python]
orchestrators: [kubernetes]
settings:
  batch_size: 128
  gradients: fp32
  steps: 500
  checkpoint_every: 25
  checkpoints: ""
  kill_at: 0
  restarts: 20
  heartbeat_s: 600
  supervisor: false
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/training/a3mega/llama3_70b/nemo-gke-resiliency/nemo2507/recipe
differs: It trains on made-up tokens without overlap tuning, and restarts workers in place unless `supervisor` is set.
