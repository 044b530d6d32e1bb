# What do checkpoints and a lost worker cost, and does the job still end with the same weights?
workloads:
  - name: llm-pretrain
    steps: 600
    checkpoint_every: 100
    faults: [{kill: 380}]
contenders:
  - {name: blocking, use: torch-fsdp}
  - {name: async, use: torch-fsdp, params: {checkpoint_mode: async}}
price: 0.05
rounds: 1
