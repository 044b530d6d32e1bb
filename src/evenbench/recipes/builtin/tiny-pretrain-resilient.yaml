base: tiny-pretrain-checkpoints
summary: The tiny Llama, which loses a worker and restores
settings: {kill_at: 35, restarts: 3}
verified: {kubernetes: run, slurm: run}
