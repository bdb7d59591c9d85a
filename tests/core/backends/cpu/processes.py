"""Runs a script in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

from tests.support import ROOT


def start(script, *arguments, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        command, env=variables, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def output_of(process):
    printed, errors = process.communicate()
    assert process.returncode == 0, printed + errors
    return printed.strip()


def run(script, *arguments, **environment):
    return output_of(start(script, *arguments, **environment))
