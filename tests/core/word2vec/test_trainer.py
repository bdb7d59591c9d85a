import gzip
import threading
import tracemalloc

import numba
import numpy as np
import pytest

from nd4py.core import ops, word2vec
from nd4py.core.word2vec import HuffmanTree, Vocabulary, Word2VecError, corpus, planning
from nd4py.core.word2vec.model import Model

TOPICS = 6


@pytest.fixture(scope="module")
def sentences():
    """Each sentence draws its words from one topic, which is a word's first letter."""
    rng = np.random.default_rng(0)
    topics = rng.integers(TOPICS, size=4000)
    return [[f"{'abcdef'[topic]}{n}" for n in rng.integers(10, size=10)] for topic in topics]


def share_on_topic(vectors):
    neighbours = [(word, vectors.nearest(word, count=9)) for word in vectors.words]
    return np.mean([other[0] == word[0] for word, near in neighbours for other, _ in near])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("model", ["skipgram", "cbow"])
@pytest.mark.parametrize(("negative", "hierarchical"), [(5, False), (0, True), (9, True)])
def test_planted_topics_are_recovered(sentences, model, negative, hierarchical, threads):
    vectors = word2vec.train(
        sentences, model=model, negative=negative, hierarchical=hierarchical, threads=threads,
        width=19, sample=0, epochs=3,
    )  # fmt: skip
    assert vectors.vectors.shape == (10 * TOPICS, 19)
    assert share_on_topic(vectors) == 1


@pytest.mark.parametrize("threads", [1, 2, 16])  # With more than one, it trains a replica.
@pytest.mark.parametrize("cbow", [False, True])
def test_training_is_the_arithmetic_of_the_op(cbow, threads):
    # With a window of 1 and no sampling nothing is random, so the op can retrace the steps.
    vocabulary = Vocabulary({f"w{n}": 2**n for n in range(12)}, min_count=1)
    model = Model(vocabulary, 21, cbow, 1, 0, True, 0, np.random.default_rng(0), threads)
    inputs, outputs = model.weights[:2]
    outputs[:, :21] = np.random.default_rng(1).normal(0, 20, (11, 21))
    syn0, syn1 = inputs[:, :21].copy(), np.pad(outputs[:, :21], [(0, 1), (0, 0)])
    sentence, tree = [11, 3, 7, 0, 9], HuffmanTree(vocabulary.counts)
    model.train(np.int32(sentence), np.array([5]), (0.01, 0.01), 0)

    none, no_rows = np.zeros(0, np.float32), np.zeros(0, np.int32)
    tables = [syn0, syn1, none, word2vec.sigmoid_table(1000).astype(np.float32), none]
    for place, centre in enumerate(sentence):
        around = np.int32(sentence[max(place - 1, 0) : place] + sentence[place + 1 : place + 2])
        for window in [around] if cbow else around[:, None]:
            shared = [*tree.path(centre), *tables, np.array(0.01), np.array(0)]
            ops.cbow(no_rows, no_rows, window, *shared, no_rows, no_rows, none)
    np.testing.assert_allclose(inputs[:, :21], syn0, atol=1e-5)
    np.testing.assert_allclose(outputs[:, :21], syn1[:11], atol=1e-5)
    assert not inputs[:, 21:].any()


@numba.njit
def plan(sampler, numbers, ends, words, windows, targets, state):
    length = planning.choose_windows(words, windows, numbers, ends, sampler, state)
    end = np.int64(0)
    for _ in range(20_000):
        end = planning.list_targets(targets, end, numbers[1], sampler, state)
    return words[:length], windows[:length], targets[:end]


def test_the_random_choices_follow_the_distributions_of_word2vec():
    vocabulary = Vocabulary({"a": 8000, "b": 1500, "c": 400, "d": 100})
    sampler = Model(vocabulary, 8, False, 3, 1, False, 0.1, np.random.default_rng(0)).sampler
    numbers, ends = np.tile(np.int32([0, 3, -1, 3]), 10_000), np.array([20_000, 40_000])
    room = np.zeros(40_000, np.int32), np.zeros((40_000, 2), np.int64), np.zeros(40_001, np.int32)
    words, windows, targets = plan(sampler, numbers, ends, *room, np.uint64([1]))

    assert np.bincount(words) == pytest.approx([10_000 * (8**0.5 + 1) / 8, 0, 0, 20_000], rel=0.03)
    before, after = np.arange(len(words)) - windows[:, 0], windows[:, 1] - 1 - np.arange(len(words))
    for reach in (before, after):
        assert np.bincount(reach) / len(words) == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.01)
        assert np.count_nonzero(reach == 0) == 2  # Only the edge of a sentence stops a window.
    samples, positives = np.bincount(targets, minlength=8).reshape(4, 2).T
    assert positives.tolist() == [0, 0, 0, 20_000]
    weights = np.array([8000, 1500, 400, 0]) ** 0.75
    assert samples / samples.sum() == pytest.approx(weights / weights.sum(), abs=0.01)


def test_a_seed_repeats_and_a_file_trains_as_its_sentences_do(sentences, tmp_path):
    path, sentences = (
        tmp_path / "corpus.txt",
        [*sentences[:2000], ["rare", "naïve"] * 3, ["naïve"] * 2],
    )
    path.write_text("\r\n".join(map(" \t".join, sentences)), encoding="utf-8-sig")
    first, second, other = (
        word2vec.train(source, seed=seed, threads=1, epochs=1)
        for source, seed in [(sentences, 1), (path, 1), (path, 2)]
    )
    assert first.words == second.words
    np.testing.assert_array_equal(first.vectors, second.vectors)
    assert not np.allclose(first.vectors, other.vectors)


@pytest.mark.parametrize("threads", [1, 2])
def test_progress_counts_up_on_the_callers_thread(sentences, threads):
    seen = []

    def note(progress):
        assert threading.current_thread() is threading.main_thread()
        seen.append(progress)

    word2vec.train(sentences, epochs=2, threads=threads, progress=note)
    assert [entry.words for entry in seen] == sorted({entry.words for entry in seen})
    assert seen[0].epoch == 1
    assert seen[-1][:4] == (2, 80_000, 80_000, pytest.approx(1e-4))


def test_a_window_may_be_wider_than_any_sentence(sentences):
    assert share_on_topic(word2vec.train(sentences, window=10**30, width=19, sample=0)) == 1


def test_a_callback_can_stop_the_training(sentences):
    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        word2vec.train(sentences, epochs=10**6, threads=2, progress=stop)
    assert not any(thread.name.startswith("word2vec") for thread in threading.enumerate())


def test_one_long_line_streams_in_whole_words(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "_BLOCK_BYTES", 1000)
    path = tmp_path / "line.txt"
    path.write_text("naïve 日本語 x " * 30_000, encoding="utf-8")
    tracemalloc.start()
    vocabulary = Vocabulary.of(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (vocabulary.words, vocabulary.counts.tolist()) == (
        ["naïve", "日本語", "x"],
        [30_000] * 3,
    )
    assert peak < path.stat().st_size / 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the corpus is empty"),
        (b" \n\n", "the corpus is empty"),
        (b"a b c", "0 of its 3 distinct words reach min_count, 5"),
        (b"fine\n" * 100_000 + b"caf\xe9 au lait", "line 100001: byte 0xe9 is not valid UTF-8"),
        (b"cut\n\xe6\x97", "line 2: byte 0xe6"),
        (b"x" * 600_000, "a word is over"),
        (None, "No such file"),
        (gzip.compress(b"a b"), "corpus.txt: the file is compressed with gzip"),
        ("a b".encode("utf-16"), "the file is in UTF-16"),
    ],
    ids=["empty", "blank", "rare", "latin-1", "cut", "no spaces", "missing", "gzip", "utf-16"],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "corpus.txt").write_bytes(content)
    with pytest.raises(Word2VecError, match=message):
        word2vec.train(tmp_path / "corpus.txt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"corpus": ["a plain string"]}, "a sentence must be a list of words"),
        ({"corpus": [[1, 2] * 5]}, "a word must be a string"),
        ({"corpus": iter([["a"]])}, "cannot be an iterator"),
        ({"corpus": [], "vocabulary": Vocabulary({"a": 5, "b": 5})}, "empty when read for epoch 1"),
        ({"corpus": None}, "the corpus must be a path or lists of words, not None"),
        ({"corpus": [1, 2]}, "a sentence must be a list of words, not 1"),
        ({"corpus": [[["a"]]]}, "a word must be a string"),
        ({"vocabulary": ["a"]}, "vocabulary must be a Vocabulary"),
        ({"vocabulary": Vocabulary({"x": 5, "y": 5})}, "no word of the corpus is in the vocab"),
        ({"progress": True}, "progress must be a function"),
        ({"hierarchical": "no"}, "hierarchical must be True or False"),
        ({"width": True}, "width must be an integer"),
        ({"width": 0}, "width must be an integer from 1 up, not 0"),
        ({"window": 2.5}, "window must be an integer"),
        ({"alpha": float("nan")}, "alpha must be a number"),
        ({"model": "glove"}, "model must be"),
        ({"negative": 0}, "nothing is trained"),
        ({"alpha": 1e6, "sample": 0}, "diverged"),
    ],
)
def test_a_bad_setting_is_refused(sentences, change, message):
    with pytest.raises(Word2VecError, match=message):
        word2vec.train(**{"corpus": sentences, "epochs": 1} | change)
