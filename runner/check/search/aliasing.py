"""Tries `out` as an input where the kernel is not held to that, to say what happens."""

from nd4py.runner.check.executor import Executor
from nd4py.runner.check.generate.example import build
from nd4py.runner.check.generate.strategies import Plan
from nd4py.runner.check.hazards.memory import ALIAS

_MOST_CALLS = 24  # Every tail of three inputs, and few beside a search's hundreds.
_SECONDS = 1.0  # Little beside the default budget.


def alias_in_words(executor: Executor, plan: Plan) -> str | None:
    """What became of the calls, or `None` if no input can be `out`."""
    changes = plan.memory.aliases
    recipes = [plan.roomy, *(() if executor.forms.compiles_each else plan.memory.tails())]
    calls = [change.on(recipe) for recipe in recipes for change in changes][:_MOST_CALLS]
    allowance, passed = executor.allow(_SECONDS), 0
    for recipe in calls:
        if passed and allowance.is_spent:
            break
        example = build(plan.subject, recipe)
        if example is None or ALIAS not in example.memory:
            continue
        outcome = executor.run_once(example)
        passed += outcome.passed
        if outcome.failure:
            name = example.memory[ALIAS]
            where = f"{outcome.failure.kind} at shape {list(example.data[name].shape)}"
            return f"out must not be {name} ({where}); --alias makes that a fault"
    if not passed:
        return None
    return f"out as an input passed {passed} call{'s' * (passed > 1)}; --alias searches it in full"
