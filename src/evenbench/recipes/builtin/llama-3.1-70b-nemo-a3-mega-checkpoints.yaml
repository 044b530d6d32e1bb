base: llama-3.1-70b-nemo-a3-mega
summary: Llama 3.1 70B in NeMo, saving to Cloud Storage in the background
needs: [jobset, bucket]
settings: {steps: 110, checkpoint_every: 25, checkpoints: "", kill_at: 0}
verified: {kubernetes: accepted}
