"""A kernel's address."""

import pytest

from nd4py.suites.model.address import Address


@pytest.mark.parametrize(
    ("text", "source", "name", "is_file"),
    [
        ("src/my.py:softmax", "src/my.py", "softmax", True),
        ("a:b/my.py:Model.forward", "a:b/my.py", "Model.forward", True),
        ("a:b/my.py", "a:b/my.py", "", True),
        ("scipy.special:erf", "scipy.special", "erf", False),
        ("torch", "torch", "", False),
    ],
)
def test_an_address_is_split_and_written_back(text, source, name, is_file):
    address = Address.parse(text)
    assert (*address, address.is_file, str(address)) == (source, name, is_file, text)


def test_only_a_file_is_moved():
    assert str(Address.parse("my.py:f").moved("src/{}".format)) == "src/my.py:f"
    assert str(Address.parse("my:f").moved("src/{}".format)) == "my:f"
    assert str(Address.parse("/src/my.py:f").short) == "my.py:f"
