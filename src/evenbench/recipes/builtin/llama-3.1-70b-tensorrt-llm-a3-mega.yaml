base: llama-3.1-70b-vllm-a3-mega
summary: Llama 3.1 70B served by TensorRT-LLM, on 8 H100s
framework: tensorrt-llm
image: nvcr.io/nvidia/tensorrt-llm/release:1.2.0rc5
launch: ../scripts/tensorrt-llm.sh
settings: {options: ""}
verified: {kubernetes: accepted}
