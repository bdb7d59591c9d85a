import gzip
import os
import struct

import numpy as np
import pytest

from nd4py.core.word2vec import Word2VecError, WordVectors

both_formats = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


def random_vectors(words, width=7, seed=0):
    return WordVectors(words, np.random.default_rng(seed).normal(size=(len(words), width)))


def load(tmp_path, content, binary=None):
    (tmp_path / "vectors").write_bytes(content)
    return WordVectors.load(tmp_path / "vectors", binary)


def test_neighbours_and_analogies():
    rows = {
        "man": [1, 0, 0],
        "woman": [0, 1, 0],
        "king": [2, 0, 2],
        "queen": [0, 3, 3],
        "nil": [0, 0, 0],
    }
    vectors = WordVectors(rows, list(rows.values()))
    assert vectors.nearest("king", count=2) == [
        ("man", pytest.approx(0.5**0.5)),
        ("queen", pytest.approx(0.5)),
    ]
    assert [word for word, _ in vectors.nearest("king", "woman", minus="man")] == ["queen", "nil"]
    assert vectors.similarity("king", "queen") == pytest.approx(0.5)
    with pytest.raises(KeyError, match="did you mean 'queen'"):
        vectors.nearest("quen")


@both_formats
@pytest.mark.parametrize("width", [1, 2, 300])
def test_files_restore_every_word_and_bit(tmp_path, binary, width):
    words = ["the", "日本語", "new york", "two\nlines", "", "B64:", "a_Az92_b", "12", "no\xa0break"]
    for seed in range(20):
        saved = random_vectors(words, width, seed)
        saved.save(tmp_path / "vectors", binary)
        loaded = WordVectors.load(tmp_path / "vectors", binary)
        assert loaded.words == words
        assert loaded.vectors.tobytes() == saved.vectors.tobytes()


def test_the_name_picks_the_format(tmp_path):
    vectors = WordVectors(["a"], [[1, -0.5]])
    vectors.save(tmp_path / "v.bin")
    vectors.save(tmp_path / "v.txt")
    assert (tmp_path / "v.bin").read_bytes() == b"1 2\na " + struct.pack("<2f", 1, -0.5) + b"\n"
    assert (tmp_path / "v.txt").read_bytes() == b"1 2\na 1 -0.5\n"


@pytest.mark.parametrize(
    "content",
    [
        b"2 2\nB64:YSBi 1.0 2.0 \nc 3 4 \n",
        b"\xef\xbb\xbf2 2 17\r\na_Az92_b 1 2e0\r\nc 3 4\r\n\r\n",
        b"a_Az92_b 1 2\nc 3 4",
        b"2\t2\nB64:YSBi\t1\t2\nc\t3\t4\n",
        b"2 2\na b\t1 2\nc\t3 4\n",
        b"a b\t1\t2\r\nc\t3\t4\t\r\n",
    ],
    ids=["base64", "document count", "no header", "tabs", "one tab", "tabs and no header"],
)
def test_the_variants_of_other_writers(tmp_path, content):
    vectors = load(tmp_path, content)
    assert (vectors.words, vectors.vectors.tolist()) == (["a b", "c"], [[1, 2], [3, 4]])


def test_binary_values_that_look_like_text_are_read_as_binary(tmp_path):
    (tmp_path / "v.bin").write_bytes(b"2 2\na 1.5 2.25c 3.5 4.25")  # It needs no line breaks.
    vectors = WordVectors.load(tmp_path / "v.bin")
    assert (vectors.words, vectors.vectors.tobytes()) == (["a", "c"], b"1.5 2.253.5 4.25")


@both_formats
def test_a_file_whose_name_misleads_is_refused_with_the_argument_that_opens_it(tmp_path, binary):
    path = tmp_path / ("v.w2v" if binary else "v.bin")
    (saved := random_vectors(["a", "b", "c"])).save(path, binary)
    with pytest.raises(Word2VecError, match=f"pass binary={binary}"):
        WordVectors.load(path)
    assert WordVectors.load(path, binary).vectors.tobytes() == saved.vectors.tobytes()


@both_formats
def test_a_file_cut_anywhere_is_refused(tmp_path, binary):
    random_vectors(["one", "twö", "three"]).save(tmp_path / "whole", binary)
    whole = (tmp_path / "whole").read_bytes()
    for length in range(len(whole) - binary):  # The last line break of a binary file is optional.
        with pytest.raises(Word2VecError, match="truncated" if length > 2 else "line 1"):
            load(tmp_path, whole[:length], binary)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"2 2\na 1 2\nb 3\n", "line 3 has 1 values, not 2"),
        (gzip.compress(b"1 1\na 1\n", mtime=0), "compressed with gzip"),
        (b"1 2\na 1 x\n", "line 2: could not convert"),
        (b"1 2\n\xff 1 2\n", "line 2: the word .* is not valid UTF-8"),
        (b"1 2\nB64:? 1 2\n", "not valid Base64"),
        (b"1 2\na 1 2\nb 3 4\n", "too long"),
        (b"0.5\t1.5\t2\n-1\t3\t4\n", "values alone"),
        (b"a\tn/a\t2\nb\t3\t4\n", "line 1: could not convert .*n/a"),
        (b"1 2\ra 1 2\r", "carriage return"),
        (b"999999999999 999999999999\na \x00\x00", "truncated"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(Word2VecError, match=f"vectors: .*{message}"):
        load(tmp_path, content)


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    random_vectors(["a"]).save(tmp_path / "v")
    with pytest.raises(Word2VecError, match="no UTF-8 form"):
        random_vectors(["b", "\ud800"]).save(tmp_path / "v")
    assert WordVectors.load(tmp_path / "v").words == ["a"]
    assert [path.name for path in tmp_path.iterdir()] == ["v"]


def test_a_save_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / ("v" * 250), tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    random_vectors(["a"]).save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert list(WordVectors.load(real)) == ["a"]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDWR), "rb", buffering=0) as reader:
        WordVectors(["a"], [[1]]).save(pipe)
        assert pipe.is_fifo() and reader.read(99) == b"1 1\na 1\n"
        with pytest.raises(Word2VecError, match="cannot be a pipe"):
            WordVectors.load(pipe)


@pytest.mark.parametrize(
    ("name", "message"),
    [(".", "Is a directory"), ("file/v", "Not a directory"), ("v.bin.gz", "not compressed")],
)
def test_a_name_that_cannot_be_saved_to_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(Word2VecError, match=message):
        random_vectors(["a"]).save(name)


def test_what_is_no_word_or_count_is_refused():
    vectors = random_vectors(["a", "b"])
    for call in (lambda: vectors.nearest(["a", "b"]), lambda: random_vectors([1])):
        with pytest.raises(Word2VecError, match="a word must be a string"):
            call()
    with pytest.raises(Word2VecError, match="count must be an integer"):
        vectors.nearest("a", count=2.5)


@both_formats
def test_gensim_reads_our_files_and_we_read_its(tmp_path, binary):
    models = pytest.importorskip("gensim.models")
    ours = random_vectors(["the", "日本語", "12"], 50)
    ours.save(tmp_path / "ours", binary)
    theirs = models.KeyedVectors.load_word2vec_format(tmp_path / "ours", binary=binary)
    theirs.save_word2vec_format(str(tmp_path / "theirs"), binary=binary)
    again = WordVectors.load(tmp_path / "theirs", binary)
    assert theirs.index_to_key == again.words == ours.words
    assert theirs.vectors.tobytes() == again.vectors.tobytes() == ours.vectors.tobytes()
