"""Bad input gets an error that names the op and the argument, before anything is written."""

import pickle
import traceback

import numpy as np
import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt

X = torch.ones(2, 3)
INTS = torch.zeros(2, dtype=torch.int64)
CASES = [
    ("add", (X, torch.ones(4)), {}, ValueError, "other"),
    ("add", (X, "one"), {}, TypeError, "other"),
    ("add", (X, object()), {}, TypeError, "other"),
    ("add", (X, 2**70), {}, ValueError, "other"),
    ("add", (INTS, INTS), {"alpha": 0.5}, TypeError, "alpha"),
    ("add", (X, X), {"prefer": "fast"}, TypeError, "prefer"),
    ("silu_mul", (INTS, INTS), {}, TypeError, "a"),
    ("astype", (X, "float99"), {}, TypeError, "dtype"),
    ("sum", (X, 2), {}, IndexError, "dim"),
    ("sum", (X, (0, 0)), {}, ValueError, "dim"),
    ("sum", (X, 0.5), {}, TypeError, "dim"),
    ("sum", (X, {}), {}, TypeError, "dim"),
    ("argmax", (X[:0], 0), {}, IndexError, "input"),
    ("rms_norm", (X, (2,)), {}, ValueError, "normalized_shape"),
    ("rms_norm", (X, (3,), torch.ones(2)), {}, ValueError, "weight"),
    ("rms_norm", (X, (3,), None, X), {}, TypeError, "eps"),
    ("embedding", (X, X), {}, TypeError, "input"),
    ("cross_entropy", (X, INTS[:1]), {}, ValueError, "target"),
    ("cross_entropy", (X, INTS), {"reduction": "avg"}, ValueError, "reduction"),
    ("matmul", (X, X), {}, ValueError, "other"),
    ("linear", (X, X.double()), {}, TypeError, "weight"),
    ("cat", ([],), {}, ValueError, "tensors"),
    ("cat", ([X, X.T],), {}, ValueError, "tensors"),
    ("dropout", (X, 1.5), {}, ValueError, "p"),
    ("batch_norm", (X, None, None), {}, ValueError, "running_mean"),
    ("transpose", (X, 0, 5), {}, IndexError, "dim1"),
    ("fft_fft", (X,), {"norm": "unit"}, ValueError, "norm"),
]


@pytest.mark.parametrize("ops", [bc.ops, bt])
@pytest.mark.parametrize(("name", "args", "kwargs", "kind", "argument"), CASES)
def test_error_names_op_and_argument(ops, name, args, kwargs, kind, argument):
    out = torch.full((2, 3), 7.0)
    with pytest.raises(kind, match=rf"^{name}: .*'{argument}'") as caught:
        getattr(ops, name)(*args, **kwargs, out=out)
    assert isinstance(caught.value, bc.BaracudaError)
    assert (out == 7).all()


def test_bad_out():
    with pytest.raises(ValueError, match=r"add: 'out' has shape \(3,\); it must be \(2, 3\)"):
        bc.ops.add(X, X, out=np.zeros(3, np.float32))
    with pytest.raises(TypeError, match="add: 'out' is int32"):
        bc.ops.add(X, X, out=np.zeros((2, 3), np.int32))


def test_unknown_op():
    with pytest.raises(AttributeError, match="did you mean rms_norm"):
        bc.ops.rmsnorm  # noqa: B018


@pytest.mark.parametrize("index", [3, -1, 2**40])
def test_index_out_of_range(device, index):
    table, indices = torch.ones(3, 8, device=device), torch.tensor([0, index, 1], device=device)
    for name, args in (("embedding", (indices, table)), ("cross_entropy", (table[:, :3], indices))):
        with pytest.raises(IndexError, match=f"{name}: '(input|target)' holds the index"):
            getattr(bc.ops, name)(*args)
            bc.synchronize()
    assert bc.ops.sum(table).item() == 24


def test_forced_backend_that_cannot_serve():
    with pytest.raises(bc.UnsupportedError, match=r"add: no SKU .*'cufft'"):
        bc.ops.add(X, X, prefer=bc.Preference(backend="cufft"))


@pytest.mark.parametrize("name", [name for name in bc.__all__ if name.endswith("Error")])
def test_tracebacks_and_pickles_give_the_public_name(name):
    error = getattr(bc, name)("why")
    assert traceback.format_exception_only(error) == [f"baracuda_core.{name}: why\n"]
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is type(error) and copy.args == ("why",)


def test_a_pickled_refusal_holds_nothing_private():
    with pytest.raises(bc.UnsupportedError) as caught:
        bc.ops.add(X, X, prefer=bc.Preference(backend="cublaslt"))
    caught.value.add_note("in a worker")
    data = pickle.dumps(caught.value)
    copy = pickle.loads(data)
    assert b"baracuda_core." not in data
    assert str(copy) == str(caught.value) and copy.__notes__ == ["in a worker"]
