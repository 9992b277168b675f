"""A forked child, as a data loader's worker is. Each program runs apart from the test's workers."""

import subprocess
import sys

PRELUDE = """
import os, signal, threading, time
import numpy as np, baracuda_core as bc

def in_child(function):
    if os.fork() == 0:
        signal.alarm(60)
        print(function(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0

def draw(generator=None):
    return bc.ops.uniform((2,), device="cpu", generator=generator).numpy().tolist()
"""


def printed(program):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_children_draw_apart_unless_seeded():
    lines = printed("""
for generator in None, bc.Generator(), bc.Generator(1):
    draw(generator)
    in_child(lambda: draw(generator)), in_child(lambda: draw(generator))
    print(draw(generator), flush=True)""")
    assert [len(set(lines[i : i + 3])) for i in (0, 3, 6)] == [3, 3, 1]


def test_a_lock_held_at_the_fork():
    lines = printed("""
generator, taken = bc.Generator(1), threading.Event()
def hold():
    with generator._lock:
        taken.set(), time.sleep(600)
threading.Thread(target=hold, daemon=True).start(), taken.wait()
in_child(lambda: len(draw(generator)))""")
    assert lines == ["2"]


def test_a_fork_during_another_threads_first_calls():
    lines = printed("""
def work():
    return bc.ops.linalg_det(bc.ops.erf(np.eye(2) * 9)).item(), len(draw())
thread = threading.Thread(target=work)
thread.start()
for _ in range(3):
    time.sleep(0.05), in_child(work)""")
    assert lines == ["(1.0, 2)"] * 3
