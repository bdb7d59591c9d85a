"""Where a model's time goes, on times that can be added up by hand."""

import io

from rich.console import Console

from nd4py.reports.bench.profile import profiles
from nd4py.reports.bench.terminal import show_bench
from nd4py.reports.html import render_html
from nd4py.runner.results import Failure, Ratio, Report, Result, Summary, Timing, Workload


def timed(op, weight, name="a", **milliseconds):
    timings = {
        who: Timing(median=t / 1e3, low=0.9 * t / 1e3, high=1.1 * t / 1e3, samples=[t / 1e3])
        for who, t in milliseconds.items()
    }
    ours, *peers = timings or ["cpu"]
    sizes = {"bytes": 8, "read_bytes": 4, "threads": 1, "weight": weight}
    work = Workload(contender=ours, is_kernel=ours != "cpu", call="", dtype="float32", **sizes)
    return Result(
        id=f"model/{name}",
        suite="model",
        name=name,
        op=op,
        target="cpu",
        params={},
        seconds=0,
        compile_seconds=0,
        timings=timings,
        status="passed" if timings else "failed",
        failure=None if timings else Failure(kind="mismatch", message="wrong"),
        ratios={peer: Ratio(value=1, low=1, high=1, verdict="same") for peer in peers},
        workload=work if timings else None,
    )


def report_of(*cases):
    summary = Summary.of(list(cases))
    return Report(format=1, kind="bench", seed=0, environment={}, summary=summary, cases=[*cases])


MODEL = (
    timed("rms_norm", 10, mine=0.5, torch=2),
    timed("matmul", 5, cpu=1, torch=12),
    timed("rms_norm", 20, mine=0.5, torch=1),
)


def test_the_peers_time_is_shared_out_by_weight_and_the_saving_is_of_the_whole():
    (profile,) = profiles(report_of(*MODEL))
    assert profile.title.endswith("100 ms on torch")
    assert [(row.op, *profile.cells(row)) for row in profile.rows] == [
        ("matmul", "5", "60.0 ms", "60.0%"),
        ("rms_norm", "30", "40.0 ms", "40.0%", "15.0 ms", "25.0%"),
    ]
    assert list(profile.remarks()) == [
        "mine would save 25.0 ms, which is 25.0% of the whole (19.5% to 30.5%)."
    ]


def test_without_a_peer_the_target_is_the_base_and_a_slower_kernel_adds_time():
    (profile,) = profiles(report_of(timed("matmul", 3, cpu=2), timed("relu", 2, mine=3, cpu=1)))
    assert profile.title.endswith("8.00 ms on cpu")
    assert next(profile.remarks()).startswith("mine would add 4.00 ms, which is 50.0%")


def test_a_kernel_that_fails_one_case_saves_nothing():
    (profile,) = profiles(report_of(*MODEL, timed("rms_norm", 1)))
    assert "Saves" not in profile.headings
    assert list(profile.remarks()) == [
        "mine saves nothing yet, as 1 of its cases did not pass.",
        "The total leaves out 1 case without a figure for torch.",
    ]


def test_the_terminal_and_the_page_show_it_and_a_name_stays_text():
    report = report_of(*MODEL, timed(None, 1, "<b>[red]", mine=1, eager=1))
    console = Console(file=io.StringIO(), width=100)
    show_bench(report, console)
    page, shown = render_html(report), console.file.getvalue()
    assert "101 ms on torch" in shown and "101 ms on torch" in page
    assert "  <b>[red]  " in shown and "<th>&lt;b&gt;[red]</th>" in page
