base: tiny-pretrain
summary: The tiny Llama, saving checkpoints
settings: {checkpoint_every: 20, checkpoints: "", kill_at: 0}
verified: {kubernetes: run, slurm: run}
