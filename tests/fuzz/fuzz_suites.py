"""Fuzzes the suite loader: any bytes load, or raise `SuiteError`. It needs `pip install atheris`.

python tests/fuzz/fuzz_suites.py CORPUS_FOLDER -max_total_time=600 -timeout=10 -rss_limit_mb=1024
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nd4py.suites"]):
    from nd4py.suites.errors import SuiteError
    from nd4py.suites.limits import Limits
    from nd4py.suites.load.loading import load_suites
    from nd4py.suites.model.case import ArraySpec, Case, Expectation
    from nd4py.suites.model.keys import keys_of

# Instrumented code is slow, and a large matrix would be taken for a hang.
LIMITS = Limits(cases=200, alias_nodes=10_000)
SEEDS = Path(__file__).parent.parent / "frozen"


def write_seeds(corpus, folder):
    """Each frozen case as a suite of its own, and a dictionary of the format's words."""
    head, _, cases = (SEEDS / "suite.yaml").read_text().partition("\ncases:\n")
    for number, case in enumerate(cases.split("\n\n")):
        (corpus / f"seed-{number}").write_text(f"{head}\ncases:\n{case}")
    keys = {key for kind in (Case, ArraySpec, Expectation) for key in keys_of(kind)}
    values = ["null", ".nan", ".inf", "1e308", "-1", "9223372036854775807", "[]", "{}", "*a", "&a "]
    words = [*(f"{key}: " for key in sorted(keys)), *values]
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for beside in SEEDS.glob("*.*"):
            (folder / beside.name).write_bytes(beside.read_bytes())
        write_seeds(Path(sys.argv[1]), folder)

        def load(data):
            (folder / "s.yaml").write_bytes(data)
            with suppress(SuiteError):
                load_suites([folder / "s.yaml"], limits=LIMITS)

        atheris.Setup([*sys.argv, f"-dict={folder / 'words'}"], load)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
