base: llama-3.1-70b-sglang-a3-mega
summary: Llama 3.1 70B served by SGLang, on 8 H200s
machine: a3-ultra-single
verified: {kubernetes: accepted}
