import pytest

from nd4py.core.errors import OpError
from nd4py.suites.validate.input_templates import parse_template

SIZES = {"m": 3, "g": 2, "k": 10, "n": 7, "in": 4}.__getitem__


@pytest.mark.parametrize(
    ("text", "shape", "values"),
    [
        ("m,32*g", (3, 64), None),
        ("n, k/2", (7, 5), None),
        ("int32:m:0..n-1", (3,), (0, 6)),
        ("(m+1)*(g+1)", (12,), None),
        ("(m+1,2*(g+1))", (4, 6), None),
        ("[k-m-g,k//4*2,2+3*4]", (5, 4, 14), None),
        ("in,007:-1/k..0.5*n", (4, 7), (-0.1, 3.5)),
        ("(m,):-inf..1e-3", (3,), (float("-inf"), 0.001)),
        ("float16:()", (), None),
    ],
)
def test_arithmetic(text, shape, values):
    template = parse_template(text)
    assert (template.shape_at(SIZES), template.values_at(SIZES)) == (shape, values)


@pytest.mark.parametrize(
    ("text", "step"), [("k/2", 2), ("6*k/8,k/3", 12), ("m*(k/4)+1", 4), ("k//2", 1), ("(k+1)/2", 1)]
)
def test_a_division_sets_the_step_of_its_letter(text, step):
    assert parse_template(text).step("k") == step


@pytest.mark.parametrize("text", ["n/2", "m-n", "m/(k-10)", "m:n..m"])
def test_sizes_that_make_no_input(text):
    template = parse_template(text)
    with pytest.raises(OpError):
        template.shape_at(SIZES), template.values_at(SIZES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n**2", r"has '\*' where a number or a letter is due"),
        ("exit(1)", r"has '\(' where one of"),
        ("m,(n+1", "leaves a bracket open"),
        ("m,n+", "ends where"),
        ("m,,n", "ends where"),
        ("n/(2-2)", "divides by zero"),
        ("5/2", "comes to 5/2"),
        ("m,-3", "comes to -3"),
        ("1.5*n", "whole numbers"),
        ("m," + "(" * 5000 + "n" + ")" * 5000, "too long"),
        ("n:3..2*1", "the lower first"),
        ("n:0..nan", "the lower first"),
    ],
    ids=lambda text: text[:20],
)
def test_wrong_arithmetic_is_named(text, message):
    with pytest.raises(OpError, match=message):
        parse_template(text)
