# Three engines on one model in float32, and what quantising only one of them would add. examples/serving.yaml finds capacities.
workloads:
  - name: llm-serve
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    input_tokens: 32
    output_tokens: 16
    concurrency: 4
    requests: 16
contenders:
  - transformers
  - llama.cpp
  - ollama
  - {name: llama.cpp-q4, use: llama.cpp, options: {quantization: Q4_0}}
rounds: 3
