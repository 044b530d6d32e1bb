base: llama-3.1-70b-vllm-a3-mega
summary: Llama 3.1 70B served by SGLang, on 8 H100s
framework: sglang
image: lmsysorg/sglang:v0.5.23
launch: ../scripts/sglang.sh
settings: {options: --dtype=bfloat16 --sampling-defaults=openai}
verified: {kubernetes: accepted}
