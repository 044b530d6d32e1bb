base: mixtral-8x7b-nemo-a3-ultra
summary: Mixtral 8x7B in NeMo, with Google Cloud's Resiliency library
image: us-central1-docker.pkg.dev/deeplearning-images/reproducibility/pytorch-gpu-goodput:nemo24.12.01-2025-08-07
launch: ../scripts/resiliency.sh
needs: [jobset, bucket, python]
orchestrators: [kubernetes]
settings: {steps: 500, checkpoint_every: 25, checkpoints: "", kill_at: 0, restarts: 20, heartbeat_s: 720, supervisor: false}
verified: {kubernetes: accepted}
