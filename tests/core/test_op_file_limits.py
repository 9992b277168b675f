"""Op files, and calls in writing, that ask for too much are refused before the work is done."""

import itertools
import re
import time

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import baracuda_core as bc
from baracuda_core.catalog.op_files.definition import Definition
from baracuda_core.cli import app
from baracuda_core.planning import notation

FORWARD = {"kernel": "copy<T>", "grid": "n", "block": "1", "arguments": "y, x"}
FIELDS = {"version": 1, "signature": "x: T[n]", "outputs": "y: T[n]", "dtypes": "f32"}
FIELDS |= {"source": "copy.cu", "forward": FORWARD, "reference": "x"}
KERNEL = "template <class T> __global__ void copy(T* y, const T* x) { y[blockIdx.x] = *x; }"
NUMBERS = itertools.count()
X = np.array([1, 2, 3], "float32")


@pytest.fixture
def written(tmp_path):
    def write(more="", **fields):
        (tmp_path / "copy.cu").write_text(KERNEL)
        fields = {"name": f"my_limited_{next(NUMBERS)}", **FIELDS, **fields}
        (tmp_path / "op.yaml").write_text(yaml.safe_dump(fields, width=2**30) + more)
        return tmp_path / "op.yaml"

    began = time.process_time()
    yield write
    assert time.process_time() - began < 20


def loaded(path):
    return getattr(bc.ops, *bc.load_ops(path))


def doubled(first, line):
    return "\n".join([first, *[line] * 80, "x"])


def aliases(form):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {form.format(f'*a{n}, ' * 9)}\n" for n in range(12)
    )


PAST_THE_LIMITS = {
    "power": ({"reference": "x * 9**9**9"}, "reference: .*1024 bits"),
    "power in a keyword": ({"reference": "clamp(x, max=(-9)**9**9)"}, "1024 bits"),
    "squares": ({"reference": doubled("a = 3", "a = a * a")}, "1024 bits"),
    "shift": ({"reference": "x * (1 << 9999999999)"}, "not allowed"),
    "literal": ({"reference": "x * 0x" + "f" * 9999}, "1024 bits"),
    "repetition": ({"reference": "reshape(x, [1] * 9**12)"}, "1024 items"),
    "joined lists": ({"reference": doubled("a = [1]", "a = a + a")}, "1024 items"),
    "shared lists": ({"reference": doubled("a = [1]", "a = [a, a, a]")}, "1024 items"),
    "deep lists": ({"reference": doubled("a = [1]", "a = [a]")}, "nest 8 deep"),
    "long sum": ({"reference": "x" + " + x" * 2000}, "nests more than 100"),
    "longer sum": ({"reference": "x" + "+x" * 100_000}, "nests more than 100"),
    "signs": ({"reference": "-" * 100_000 + "x"}, "nests more than 100"),
    "calls": ({"reference": "abs(" * 150 + "x" + ")" * 150}, "nests more than 100"),
    "brackets": ({"reference": "(" * 999 + "x" + ")" * 999}, "too many nested"),
    "lines": ({"reference": "a = x + x\n" * 5000 + "x"}, "more than 10,000"),
    "deep signature": ({"signature": f"x: T[{'-' * 900}n]"}, "signature: .*nests"),
    "deep default": ({"signature": f"x: T[n], k: int = {'-' * 9000}1"}, "signature: .*nests"),
    "parameters": ({"signature": ",".join(f"x{n}: T[n]" for n in range(300))}, "up to 256"),
    "axes": ({"outputs": f"y: T[{'n,' * 40}]"}, "outputs: .*32 axes"),
    "deep grid": ({"forward": FORWARD | {"grid": "n" + "*n" * 900}}, "forward: .*nests"),
    "kernel": ({"forward": FORWARD | {"kernel": "k" + " " * 200_000 + "!"}}, "is no name"),
    "name": ({"name": "a" * 999}, "128 characters"),
    "version": ({"version": "9" * 9999}, "newer Baracuda"),
    "sample": ({"samples": [{"n": 10**12}]}, "samples: .*268,435,456 elements"),
    "deep sample": ({"samples": [{"n": "-" * 9000 + "1"}]}, "which is no int"),
    "sample's output": ({"samples": [{"n": 999}], "outputs": "y: T[n, n, n]"}, "elements"),
    "sample's grid": (
        {"samples": [{"n": 9999}], "forward": FORWARD | {"grid": "n, n, n"}},
        "threads",
    ),
    "samples": ({"samples": [{"n": n} for n in range(999)]}, "at most 256"),
    "domain": ({"domain": {"x": "0, 9**9**9"}}, "domain: .*1024 bits"),
    "file": ({"more": "#" * 2**20}, "more than 256 KiB"),
    "deep YAML": ({"more": "doc: " + "[" * 100_000}, "nest"),
    "deep blocks": ({"more": "doc:\n" + "- " * 100_000}, "nests more than 32"),
    "aliases": ({"more": aliases("[{}]")}, "aliases written out"),
    "merges": ({"more": aliases("{{<<: [{}]}}")}, "aliases written out"),
    "alias of itself": ({"more": "doc: &a [*a]"}, "aliases written out"),
    "tag": ({"more": "doc: !!bool perhaps"}, "!! tag"),
}


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_refused_on_loading(written, case):
    fields, message = PAST_THE_LIMITS[case]
    with pytest.raises(bc.RegistryError, match=rf"op\.yaml: .*{message}") as caught:
        bc.load_ops(written(**fields))
    assert len(str(caught.value).replace("9", "")) < 700


def test_a_huge_source_is_refused(written):
    with (path := written()).with_name("copy.cu").open("ab") as file:
        file.truncate(2**25)
    with pytest.raises(bc.RegistryError, match="source: the file has more than 16 MiB"):
        bc.load_ops(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"reference": "x * n**n**n**n"}, "1024 bits"),
        ({"reference": doubled("a = n", "a = a * a")}, "1024 bits"),
        ({"reference": doubled("a = [x]", "a = a + a")}, "1024 items"),
        ({"reference": doubled("a = x", "a = cat([a, a])")}, "elements"),
        ({"reference": "a = 'a' * 9**12\nx"}, "no arithmetic on strings"),
        ({"reference": "a = '%99999999999d' % n\nx"}, "no arithmetic on strings"),
        ({"outputs": f"y: T[n * {10**30}]"}, "'y' would have more than"),
    ],
)
def test_refused_on_calling(written, fields, message):
    with pytest.raises(ValueError, match=message):
        loaded(written(**fields))(X)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"reference": doubled("a = x", "a = cat([a, a])")}, "268,435,456 elements"),
        ({"signature": "x: T[n, 9999999999]"}, "268,435,456 elements"),
        ({"forward": FORWARD | {"grid": "2000000000"}}, "threads"),
        ({"domain": {"x": "0, n**n**n"}}, "domain: x: .*1024 bits"),
    ],
)
def test_refused_on_checking(written, fields, message):
    result = CliRunner().invoke(app, ["check", str(written(**fields)), "--arch", "sm_80"])
    assert result.exit_code == 1
    assert re.search(message, result.output), result.output


def test_usual_samples_of_many_axes_are_small(written):
    found = Definition(written(signature="x: T[..., a, b, c, n]"))
    assert all(1 < np.prod([*sample.values()]) <= 2**22 for sample in found.samples)


@pytest.mark.parametrize(
    ("reference", "wanted"),
    [
        ("x" + " + x" * 90, 91 * X),
        ("abs(" * 95 + "-x" + ")" * 95, X),
        ("a = x\n" + "a = (a + a) * 0.5\n" * 100 + "a", X),
        ("reshape(reshape(x, [1] * 3 + [n]), [n]) * (2**1000 / 2**999) + 1**9**9", 2 * X + 1),
        ("x * 2**-2 if n else 1 / 0", X / 4),
    ],
    ids=["sum", "calls", "doubling", "numbers", "branch"],
)
def test_long_references_within_the_limits(written, reference, wanted):
    result, pullback = bc.vjp(*bc.load_ops(written(reference=reference)), X)
    np.testing.assert_array_equal(result.numpy(), wanted)
    slope = (wanted[1] - wanted[0]) / (X[1] - X[0])
    np.testing.assert_array_equal(pullback(np.ones_like(X))[0].numpy(), [slope] * 3)


@pytest.mark.parametrize(
    "text",
    ["-" * 9000 + "1", "[" * 150 + "]" * 150, f"f32[{2**40},{2**40}]", f"f32[{'1,' * 40}]"],
    ids=["signs", "lists", "elements", "axes"],
)
def test_calls_in_writing(text):
    for read in (notation.read, lambda text, device: notation.read_call(f"abs({text})", device)):
        with pytest.raises(bc.ArgumentValueError, match=r"nests more than 100|up to 32 axes"):
            read(text, "cpu")
