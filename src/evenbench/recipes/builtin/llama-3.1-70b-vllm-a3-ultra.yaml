base: llama-3.1-70b-vllm-a3-mega
summary: Llama 3.1 70B served by vLLM, on 8 H200s
machine: a3-ultra-single
verified: {kubernetes: accepted}
