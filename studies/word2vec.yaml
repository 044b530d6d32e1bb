# Every word2vec implementation on the first 10 million words of a corpus: about half an hour on two cores.
# For other text than text8, add: --set corpus=FILE. For the time to a given accuracy: --set target=0.05
# Spark and the last contender do different work, so the run exits with 1.
workloads:
  - {name: word2vec, tokens: 10M, epochs: 1, target: null}
contenders:
  - gensim
  - word2vec-c
  - fasttext
  - torch
  - tensorflow
  - dl4j
  - spark
  # A loss averaged over batches of 64 moves the weights 1/64 as far, as this rate does.
  - {name: torch-mean-loss, use: torch, params: {lr: 0.00039}}
device: cpu
rounds: 3
