"""word2vec and doc2vec: whole jobs on a corpus that the harness prepares, graded by the vectors that they write."""

from evenbench.workloads.words.doc2vec import Doc2vec
from evenbench.workloads.words.settings import Doc2vecSettings, Word2vecSettings
from evenbench.workloads.words.word2vec import Word2vec

WORKLOADS = [
    Word2vec(
        "word2vec",
        "Word vectors, graded on analogies and word similarity",
        "word2vec",
        Word2vecSettings,
        contenders=("gensim", "word2vec-c", "fasttext"),
        path_keys=("corpus", "analogies", "similarity"),
    ),
    Doc2vec(
        "doc2vec",
        "Document vectors, graded on finding each passage's other half",
        "doc2vec",
        Doc2vecSettings,
        contenders=("gensim", "dl4j"),
        path_keys=("corpus",),
    ),
]
