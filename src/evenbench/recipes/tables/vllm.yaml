workload: serve
framework: vllm
image: vllm/vllm-openai:v0.35.0
launch: ../scripts/vllm.sh
settings: {pipeline_parallel: 1, context_tokens: "", options: ""}
load: {endpoint: completions, input_tokens: 1000, output_tokens: 1000, requests: 1100, concurrency: 1100, stall: 1h}
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/
differs: evenbench's generator sends the load, to a public image of vLLM.
