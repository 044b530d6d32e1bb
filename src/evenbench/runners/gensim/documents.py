"""Trains doc2vec in gensim."""

from gensim.models import Doc2Vec

from evenbench.runners.gensim.settings import arguments, report_work
from evenbench.runners.word_job import WordJob

if __name__ == "__main__":
    job = WordJob()
    model = Doc2Vec(dm=int(job.architecture == "dm"), dm_mean=1, **arguments(job))
    job.save(range(len(model.dv)), model.dv.vectors)
    report_work(job, model)
