"""Prints gensim's own scores: VECTORS ANALOGIES PAIRS RESTRICT."""

import json
import sys

from gensim.models import KeyedVectors

path, analogies, pairs, restrict = sys.argv[1:]
vectors = KeyedVectors.load_word2vec_format(path, binary=path.endswith(".bin"))
sections = vectors.evaluate_word_analogies(analogies, restrict_vocab=int(restrict))[1]
counts = {one["section"]: [len(one["correct"]), len(one["correct"]) + len(one["incorrect"])] for one in sections}
spearman = pairs and float(vectors.evaluate_word_pairs(pairs, restrict_vocab=int(restrict))[1][0])
print(json.dumps({"counts": counts, "spearman": spearman}))
