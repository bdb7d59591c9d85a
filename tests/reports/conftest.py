import shutil
from types import SimpleNamespace

import pytest

from nd4py.runner.results import read_report
from tests.cli.run.cli import nd4py, write
from tests.reports.samples import HOSTILE_SUITE, KERNELS, SUITE


def _run_on_github(folder, name, suite):
    write(folder, {f"tests/{name}": suite, "tests/kernels.py": KERNELS})
    variables = {
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        "GITHUB_WORKSPACE": str(folder),
    }
    reports = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--dump", "dump"]
    outcome = nd4py(folder / "tests", "run", name, *reports, env=variables)
    assert outcome.code == 1, outcome.err
    report = read_report(folder / "tests/r.json")
    summary = (folder / "summary.md").read_text(encoding="utf-8")
    return SimpleNamespace(folder=folder / "tests", log=outcome.out, report=report, summary=summary)


@pytest.fixture(scope="session")
def live(tmp_path_factory):
    """A real run with every status, and every report of it."""
    return _run_on_github(tmp_path_factory.mktemp("live"), "live.yaml", SUITE)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A real run whose names, reasons, messages and output all look like markup."""
    return _run_on_github(tmp_path_factory.mktemp("hostile"), "a, b:c.json", HOSTILE_SUITE)


@pytest.fixture(scope="session")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not installed")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "window-size=1200,1600"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome
