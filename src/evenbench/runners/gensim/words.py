"""Trains word2vec in gensim."""

from gensim.models import Word2Vec

from evenbench.runners.gensim.settings import arguments, report_work
from evenbench.runners.word_job import WordJob

if __name__ == "__main__":
    job = WordJob()
    model = Word2Vec(sg=int(job.architecture == "skipgram"), **arguments(job))
    job.save(model.wv.index_to_key, model.wv.vectors)
    report_work(job, model)
