"""A graph's inputs, from `--input` and from their names."""

import re

import numpy as np
import pytest

from nd4py.core.arrays.dtypes import BOOL, FLOAT32, INT64
from nd4py.runner.errors import UsageError
from nd4py.runner.record.feeds import Declared, make_feeds

TEXT = [
    Declared("input_ids", INT64, ("batch", "length"), rows=11),
    Declared("attention_mask", INT64, ("batch", "past + length")),
    Declared("position_ids", INT64, ("batch", "length"), rows=512),
    Declared("past_key", FLOAT32, ("batch", 2, "past", 4)),
    Declared("lengths", INT64, ("batch",)),
    Declared("use_cache", BOOL, (1,)),
]


@pytest.mark.parametrize(
    "wishes",
    [
        ["batch=2", "length=40", "past=8"],
        ["input_ids=2,40", "past=8"],
        ["2,40", "past_key=float32:2,2,8,4"],
        ["past=8", "batch=2", "length=40", "input_ids=batch,length"],
    ],
)
def test_sizes_follow_from_names_or_from_shapes(wishes):
    feeds = make_feeds(TEXT, wishes)
    assert [one.shape for one in feeds.values()] == [
        (2, 40), (2, 48), (2, 40), (2, 2, 8, 4), (2,), (1,)
    ]  # fmt: skip
    assert [one.dtype for one in feeds.values()] == [one.dtype for one in TEXT]
    assert set(feeds["input_ids"].flat) == set(range(11))
    assert feeds["attention_mask"].tolist() == [[1] * 48, [1] * 36 + [0] * 12]
    assert feeds["position_ids"].tolist() == [list(range(40))] * 2
    assert feeds["lengths"].tolist() == [40, 40]


def test_values_come_from_a_range_or_from_files(tmp_path):
    np.save(tmp_path / "ids.npy", np.int32([[3, 1, 4]]))
    np.savez(tmp_path / "rest.npz", lengths=[2], use_cache=[True])
    wishes = [f"input_ids={tmp_path}/ids.npy", f"{tmp_path}/rest.npz", "past_key=1,2,5,4:2..3"]
    feeds = make_feeds(TEXT, wishes)
    assert (feeds["input_ids"].tolist(), feeds["input_ids"].dtype) == ([[3, 1, 4]], INT64)
    assert (feeds["lengths"].tolist(), feeds["use_cache"].tolist()) == ([2], [True])
    assert 2 <= feeds["past_key"].min() < feeds["past_key"].max() <= 3


@pytest.mark.parametrize(
    ("wishes", "words"),
    [
        (["batch=1"], "give --input length=N --input past=N"),
        (["bach=1"], "did you mean 'batch'"),
        (["batch=two"], "batch must be a whole number"),
        (["input_ids=2,3,4"], "[2, 3, 4] does not fit the model's input_ids [batch, length]"),
        (["past_key=1,3,5,4"], "does not fit the model's past_key [batch, 2, past, 4]"),
        (["batch=2", "input_ids=3,4"], "batch would be both 2 and 3"),
        (["input_ids=3,4", "batch=2"], "batch would be both 3 and 2"),
        (["input_ids=float32:2,3"], "input_ids is int64, not float32"),
        (["input_ids=2,3", "input_ids=2,3"], "given twice"),
        (["input_ids=2,n"], "give --input n=N"),
        (["past=1", "2,3:0.2..0.8"], "cannot hold 0.2..0.8"),
        (["input_ids=absent.npy"], "absent.npy: cannot be read"),
        (["past=1", "99999999,99999999"], "too large"),
    ],
)
def test_a_missing_or_wrong_input_is_named(wishes, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        make_feeds(TEXT, wishes)


def test_a_size_without_a_name_asks_for_a_shape():
    with pytest.raises(UsageError, match=re.escape("x [?, 3]; give --input x=SHAPE")):
        make_feeds([Declared("x", FLOAT32, (None, 3))], [])
