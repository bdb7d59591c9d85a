"""The sizes that a maker or a problem states, which are tried last as they may be very large."""

import psutil

from nd4py.runner.check.generate.example import Sketch, build
from nd4py.runner.check.search.caller import Caller

# The arrays in three processes, and the judge's runs of the reference in float64.
_BYTES_PER_ELEMENT = 96
# Others on the machine need memory too.
_SHARE_OF_MEMORY = 0.5
# A minute at the default budget, which is what `run` gives a case.
_MOST_BUDGETS = 6


def try_stated_sizes(caller: Caller, home: Sketch) -> None:
    """Makes the example's call, or says why it did not. Raises `Ended`."""
    executor, maker = caller.executor, home.subject.maker
    if maker is None or maker.example == home.extents:
        return
    stated = maker.example
    if any(size not in home.questions[name].options for name, size in stated.items()):
        return  # The user's limits, or the kernel's, leave them out.
    needed = _BYTES_PER_ELEMENT * maker.example_elements()
    free = psutil.virtual_memory().available
    seconds = executor.costs.likely(stated, is_hopeful=True)
    if needed > _SHARE_OF_MEMORY * free:
        why = f"judging them takes about {needed / 2**30:.2g} GiB, and {free / 2**30:.2g} are free"
    elif seconds > _MOST_BUDGETS * caller.budget:
        why = f"judging them takes {seconds:.0f} s or more; raise --budget"
    elif (example := build(home.subject, home.recipe.answering(stated))) is None:
        why = "they made no valid call"
    else:
        outcome = executor.run(example, patient=True)
        # A kernel that is only slow on so large a call is not at fault.
        problem = outcome.failure if outcome.kind == "timeout" else outcome.trouble
        if problem is None and caller.account_for(outcome).is_judged:
            return
        why = problem.message if problem else outcome.reason or "no element could be judged"
    sizes = ", ".join(f"{name}={size}" for name, size in stated.items())
    executor.warnings[f"the stated sizes ({sizes}) were not checked: {why}"] = None
