"""Trains word vectors on a corpus."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from numbers import Integral, Real
from time import perf_counter
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from nd4py.core.backends.cpu.runtime.threads import thread_count
from nd4py.core.forking import IMPORTING
from nd4py.core.word2vec.corpus import Corpus, require_repeatable
from nd4py.core.word2vec.errors import Word2VecError, require_least
from nd4py.core.word2vec.vectors import WordVectors
from nd4py.core.word2vec.vocabulary import Vocabulary

_Job: TypeAlias = tuple[Callable[[], None], Callable[[], None]]
"""Work for any thread, and what the caller's thread does once it is finished."""


class Progress(NamedTuple):
    """How far training has come. The `progress` callback gets one after each piece of work."""

    epoch: int
    """Counted from 1."""
    words: int
    """Words of the corpus trained on so far, over all epochs and before subsampling."""
    total_words: int
    alpha: float
    seconds: float


def train(
    corpus: Corpus,
    *,
    model: Literal["skipgram", "cbow"] = "skipgram",
    width: int = 100,
    window: int = 5,
    negative: int = 5,
    hierarchical: bool = False,
    min_count: int = 5,
    sample: float = 1e-3,
    epochs: int = 5,
    alpha: float = 0.025,
    min_alpha: float = 1e-4,
    seed: int = 0,
    threads: int | None = None,
    vocabulary: Vocabulary | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> WordVectors:
    """Trains on a text file with a sentence on each line, or on lists of words.

    The corpus is streamed: once to count it, unless `vocabulary` is given, and once for each epoch.
    Threads update the weights without locks, so only one thread gives the same vectors twice.
    `progress` is called on the caller's thread, and stops the training if it raises.
    """
    threads = thread_count() if threads is None else threads
    require_least(Integral, 1, width=width, window=window, epochs=epochs, threads=threads)
    require_least(Integral, 0, negative=negative, min_count=min_count, seed=seed)
    require_least(Real, 0, sample=sample, alpha=alpha, min_alpha=min_alpha)
    if model not in ("skipgram", "cbow"):
        raise Word2VecError(f"model must be 'skipgram' or 'cbow', not {model!r}")
    if hierarchical not in (False, True):
        raise Word2VecError(f"hierarchical must be True or False, not {hierarchical!r}")
    if not (progress is None or callable(progress)):
        raise Word2VecError(f"progress must be a function, not {progress!r:.40}")
    if not isinstance(vocabulary, Vocabulary | None):
        raise Word2VecError(f"vocabulary must be a Vocabulary, not {vocabulary!r:.40}")
    if not negative and not hierarchical:
        raise Word2VecError("with negative=0, nothing is trained unless hierarchical=True")
    require_repeatable(corpus)
    vocabulary = vocabulary or Vocabulary.of(corpus, min_count)

    with IMPORTING:  # These need Numba, which reading a vector file should not wait for.
        from nd4py.core.word2vec.model import Model
        from nd4py.core.word2vec.numbering import NumberedCorpus

    numbered, random = NumberedCorpus(corpus, vocabulary), np.random.default_rng(seed)
    learner = Model(
        vocabulary, width, model == "cbow", window, negative, hierarchical, sample, random, threads
    )
    total, started = epochs * vocabulary.corpus_words, perf_counter()

    def rate(words: int) -> float:
        return float(alpha + (min(min_alpha, alpha) - alpha) * min(words / total, 1))

    def jobs() -> Iterator[_Job]:
        done = 0
        for epoch in range(1, epochs + 1):
            before, knows_any = done, False
            for words, ends in numbered:
                knows_any = knows_any or bool((words >= 0).any())
                rates, done = (rate(done), rate(done + len(words))), done + len(words)
                work = partial(learner.train, words, ends, rates, int(random.integers(2**63)))
                yield work, partial(report, epoch, done)
            if done == before:
                raise Word2VecError(f"the corpus is empty when read for epoch {epoch}")
            if not knows_any:
                raise Word2VecError("no word of the corpus is in the vocabulary")

    def report(epoch: int, words: int) -> None:
        if progress is not None:
            progress(Progress(epoch, words, total, rate(words), perf_counter() - started))

    _run(jobs(), threads)
    vectors = learner.vectors()
    if not np.isfinite(vectors).all():
        raise Word2VecError(f"the training diverged: try an alpha under {alpha}")
    return WordVectors(vocabulary.words, vectors)


def _run(jobs: Iterable[_Job], threads: int) -> None:
    """Runs jobs on a pool and yields them in order. Only a few wait at a time, to bound memory."""
    if threads == 1:
        for work, report in jobs:
            work()
            report()
        return
    running: deque[tuple[Future[None], Callable[[], None]]] = deque()

    def finish(leaving: int) -> None:
        while len(running) > leaving:
            future, report = running.popleft()
            future.result()
            report()

    pool = ThreadPoolExecutor(threads, "word2vec")
    try:
        for work, report in jobs:
            running.append((pool.submit(work), report))
            finish(leaving=2 * threads)
        finish(leaving=0)
    finally:
        pool.shutdown(cancel_futures=True)
