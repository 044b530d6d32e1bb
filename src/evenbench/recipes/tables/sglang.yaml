workload: serve
framework: sglang
image: lmsysorg/sglang:v0.5.23
launch: ../scripts/sglang.sh
settings: {context_tokens: "", options: ""}
load: {endpoint: completions, input_tokens: 1000, output_tokens: 1000, requests: 1100, concurrency: 1100, stall: 1h}
verified: {kubernetes: accepted}
source: https://github.com/AI-Hypercomputer/gpu-recipes/tree/2e1fd5ef/
differs: evenbench's generator sends the load, to a public image of SGLang.
