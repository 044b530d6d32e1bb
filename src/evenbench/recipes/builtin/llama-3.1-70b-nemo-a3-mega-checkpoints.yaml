base: llama-3.1-70b-nemo-a3-mega
summary: Llama 3.1 70B in NeMo, saving to Cloud Storage in the background
needs: [jobset, bucket]
settings: {batch_size: 1024, steps: 100, checkpoint_every: 25, checkpoints: "", kill_at: 0}
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/training/a3mega/llama3_70b/nemo-gke-gcs/nemo2507/recipe
differs: It runs NeMo 2 on made-up tokens, where the source runs NeMo 1 on the Pile.
