# Does bfloat16 fine-tune to the same accuracy, and sooner? Sized for two cores: a BERT of six layers, on short texts.
# With a GPU, `evenbench run bert-finetune` trains BERT base on all the reviews, to 90%.
workloads:
  - name: bert-finetune
    model: sentence-transformers/all-MiniLM-L6-v2
    rows: 4000
    sequence_length: 128
    batch_size: 16
    lr: 0.0001
    steps: 150
    grade_every: 25
    target: 0.75
contenders:
  - torch
  - {name: torch-bf16, use: torch, precision: bf16}
rounds: 3
why: false
