summary: SmolLM2 135M, served by transformers on a CPU
workload: serve
model: HuggingFaceTB/SmolLM2-135M-Instruct
framework: transformers
use: transformers
launch: ../scripts/transformers.sh
load: {input_tokens: 32, output_tokens: 8, requests: 8, concurrency: 1}
verified: {kubernetes: run, slurm: run}
