"""A flag that is given twice is used twice, or refused."""

import json

import pytest
from click.testing import CliRunner

from nd4py.cli.commands import nd4py


def invoke(words):
    return CliRunner().invoke(nd4py, words.split(), catch_exceptions=False)


def ids(words):
    return [case["id"] for case in json.loads(invoke(f"{words} --json -").stdout)["cases"]]


def test_each_keyword_selects_its_cases():
    def listed(flags):
        return set(invoke(f"list layouts {flags}").stdout.splitlines())

    first, second = listed("-k softmax"), listed("-k fill")
    assert first and second and listed("-k softmax -k fill") == first | second


def test_each_op_is_checked_and_timed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ops = "--op exp --op bitwise_and --op Exp --target reference"
    assert ids(f"check {ops} --calls 5") == [
        "check/exp[dtype=float32]",
        "check/bitwise_and[dtype=int32]",
    ]
    assert (
        len(ids("check --all --op exp --op softmax --dtype float16 --calls 5 --target reference"))
        == 2
    )
    timed = ids("bench --op exp --op tanh --input 8 --target numpy --budget 0.01")
    assert timed == ["bench/exp 8", "bench/tanh 8"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --target cpu --target numpy", "--target takes one value, and got cpu and numpy"),
        ("run --json a.json --json=b.json", "--json takes one value"),
        ("check --op exp --rank 1 --rank 2", "--rank takes one value"),
        ("bench --op exp --input 4 --dtype float32 --dtype float16", "--dtype takes one value"),
        ("check numpy:exp --op exp --op tanh", "a kernel computes one op"),
        ("check --op softmax --arg axis=0 --arg axis=1", "--arg gives axis two values"),
        ("check --op exp --allow ulps=1 --allow ulps=2", "--allow gives ulps two values"),
        ("check --op exp --input n --size n=1 --size n=2", "--size gives n two values"),
    ],
)
def test_a_second_value_is_refused(words, message):
    done = invoke(words)
    assert done.exit_code == 2 and message in done.output


def test_an_amount_can_be_overridden_and_a_value_said_again():
    done = invoke("list variables --target cpu --target cpu --seed 1 --seed 2")
    assert done.exit_code == 0 and "--seed 2 overrides --seed 1" in done.stderr
