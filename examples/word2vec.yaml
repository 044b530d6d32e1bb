# Every word2vec implementation on the first 10 million words of a corpus: about 45 minutes on two cores.
# For other text than text8, add: --set corpus=FILE
workloads:
  - {name: word2vec, tokens: 10M, epochs: 1, target: 0.05}
contenders: [gensim, word2vec-c, fasttext, torch, tensorflow, dl4j, spark]
device: cpu
rounds: 3
