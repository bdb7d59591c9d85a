import shutil

import pytest

from tests.runner.check.conftest import command  # noqa: F401


@pytest.fixture(autouse=True)
def needs_compilers():
    if not (shutil.which("cc") and shutil.which("c++")):
        pytest.skip("there is no C and C++ compiler")
