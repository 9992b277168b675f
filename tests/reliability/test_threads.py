"""Planning beside other threads."""

import ast
import gc
import subprocess
import sys
from pathlib import Path

from baracuda_core.base import syntax


def test_first_calls_of_many_threads():
    subprocess.run([sys.executable, Path(__file__).with_name("first_calls.py")], check=True)


def test_a_parse_that_another_one_interrupts():
    text, interruptions = str([[i] for i in range(1000)]), []

    def interrupt(phase, info):
        if not interruptions and sys._getframe(1).f_code is ast.parse.__code__:
            interruptions.append(ast.parse("other"))

    thresholds = gc.get_threshold()
    gc.collect(0)
    gc.callbacks.append(interrupt)
    gc.set_threshold(500)
    try:
        tree = syntax.expression(text)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(interrupt)
    assert interruptions
    assert ast.unparse(tree) == text
