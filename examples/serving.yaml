# How many requests a second can each engine take within these limits, and what does a million tokens then cost?
# Sized for two CPU cores, where a round takes some minutes.
workloads:
  - name: llm-serve
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    input_tokens: 32
    output_tokens: 8
    capacity: true
    ttft_limit: 3s
    tpot_limit: 250ms
    percentile: 90
    requests: 20
    resolution: 0.2
contenders:
  - transformers
  - llama.cpp
price: 0.05
rounds: 3
