"""`list`, `validate` and `inspect`, which run nothing."""

import numpy as np
import pytest

from tests.cli.run.cli import nd4py, write

SUITE = """
defaults: {op: exp, kernel: trap.py:kernel, reference: trap.py:kernel, inputs: [[1]]}
cases:
  - {name: a, matrix: {n: [1, 2, 3]}, tags: [quick]}
  - {name: b, skip: not yet}
"""


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, {"s.yaml": SUITE, "trap.py": "open('imported', 'w')"})
    yield tmp_path
    assert not (tmp_path / "imported").exists()


def test_list_prints_ids_and_imports_no_numba(folder):
    outcome = nd4py(folder, "list", "s.yaml", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert outcome.out.splitlines() == ["s/a[n=1]", "s/a[n=2]", "s/a[n=3]", "s/b"]
    assert " numpy" in outcome.err and " numba" not in outcome.err


def test_list_takes_the_filters_of_run(folder):
    outcome = nd4py(folder, "list", "s.yaml", "--exclude-tag", "quick", "--long")
    assert outcome.out == "s/b  exp  s.yaml:5  skip: not yet\n"
    assert nd4py(folder, "list", "s.yaml", "-k", "absent").code == 5


def test_validate_counts_the_cases(folder):
    assert nd4py(folder, "validate", "s.yaml").out == "s.yaml: valid, 4 cases\n"


def test_validate_gives_every_problem_of_every_file(folder):
    write(folder, {"t.yaml": SUITE.replace("tags", "tag"), "u.yml": SUITE.replace("exp", "expp")})
    outcome = nd4py(folder, "validate", ".")
    assert outcome.code == 2
    assert "t.yaml:4: tag: unknown key; did you mean 'tags'" in outcome.err
    assert "u.yml:2: op: unknown op 'expp'" in outcome.err


def test_inspect(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.float16([[1, 2]]), pickled=np.array([{}]))
    (tmp_path / "cut.fb").write_bytes(b"\x40\0\0\0")
    _, numbers, pickled = nd4py(tmp_path, "inspect", "a.npz").out.splitlines()
    assert numbers.split()[:4] == ["x", "float16", "[1,", "2]"] and "unpickled" in pickled
    refused = nd4py(tmp_path, "inspect", "cut.fb")
    assert refused.code == 2 and refused.err.startswith("Error: cut.fb: ")
