workload: serve
framework: tensorrt-llm
image: nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc5
launch: ../scripts/tensorrt-llm.sh
settings: {pipeline_parallel: 1, expert_parallel: 1, context_tokens: "", options: "", engine_config: ""}
load: {endpoint: completions, input_tokens: 1024, output_tokens: 4096, requests: 1000, concurrency: 1000, stall: 1h}
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/
differs: It loads trtllm-serve over HTTP, with the engine's own choice of graphs. The source runs trtllm-bench, with no server.
