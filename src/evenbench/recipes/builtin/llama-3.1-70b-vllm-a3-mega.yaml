summary: Llama 3.1 70B served by vLLM, on 8 H100s
workload: serve
model: meta-llama/Llama-3.1-70B-Instruct
framework: vllm
machine: a3-mega-single
image: vllm/vllm-openai:v0.35.0
launch: ../scripts/vllm.sh
needs: [token]
settings: {context_tokens: 4096, options: --dtype=bfloat16 --generation-config=vllm}
load: {input_tokens: 1000, output_tokens: 1000, requests: 1100, concurrency: 256}
verified: {kubernetes: accepted}
