# What do checkpoints and a lost worker cost, and does the job still end with the same weights?
workloads:
  - name: llm-pretrain
    steps: 300
    checkpoint_every: 50
    faults: [{kill: 190}]
contenders:
  - {name: fsdp, use: torch-fsdp}
  - {name: fsdp-async, use: torch-fsdp, params: {checkpoint_mode: async}}
  - {name: ddp, use: torch-ddp}
budget: 7m
