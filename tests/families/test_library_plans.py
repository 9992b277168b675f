"""What is planned around NVIDIA's libraries, as far as it shows without them."""

import ctypes
import struct
import subprocess
from contextlib import nullcontext

import numpy as np
import pytest

from baracuda_core import _native
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.cuda.absent import TYPICAL, AbsentGpu
from baracuda_core.backends.cuda.device import add_calls
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.simulator import Simulator
from baracuda_core.backends.steps import Call, Callback, Calls, Kernel, Launch
from baracuda_core.base.preference import Preference
from baracuda_core.families.cudnn import backend, frontend, ubjson
from baracuda_core.families.gemm.cublaslt import algorithms, descriptors
from baracuda_jax import custom_call

# A cuDNN whose execution writes out its variant pack: the stream, the workspace, then each UID
# and address. A pack that is still alive, or is set after it is final, is an error.
MOCK = """
#include <cstdint>
#include <cstring>
struct Pack { int64_t count, uids[8], pointers[8], workspace; bool final; };
extern "C" {
int64_t seen[18], alive;
int cudnnCreate(void** handle) { *handle = seen; return 0; }
int cudnnSetStream(void*, int64_t stream) { seen[0] = stream; return 0; }
int cudnnBackendCreateDescriptor(int kind, Pack** made) {
  *made = new Pack{}, alive += kind == 16;
  return 0;
}
int cudnnBackendDestroyDescriptor(Pack* pack) { alive -= pack->final; delete pack; return 0; }
int cudnnBackendFinalize(Pack* pack) { pack->final = true; return 0; }
int cudnnBackendGetAttribute(Pack*, int, int, int64_t, int64_t* count, int64_t* bytes) {
  *count = 1, *bytes = 1000;
  return 0;
}
int cudnnBackendSetAttribute(Pack* pack, int name, int, int64_t count, void* values) {
  if (name != 1003) pack->count = count;
  int64_t* field = name == 1000 ? pack->uids : name == 1001 ? pack->pointers : &pack->workspace;
  memcpy(field, values, 8 * count);
  return pack->final;
}
int cudnnBackendExecute(void*, void*, Pack* pack) {
  seen[1] = pack->workspace;
  for (int i = 0; i < pack->count; ++i)
    seen[2 + 2 * i] = pack->uids[i], seen[3 + 2 * i] = pack->pointers[i];
  return !pack->final;
}
}
"""
BUILT = {
    "variant_pack_uids": [1, 6, 7],
    "pass_by_values": {"6": {"index": 3, "value": "3E000000"}},
    "workspace_modifications": {"7": [2, 512, []]},
    "variant_pack_replacements": [],
    "fe_workspace_size": 600,
}


class Present(AbsentGpu):
    current = nullcontext


def builder():
    p = Builder(Present(TYPICAL["sm_90a"]), "cuda:0", Preference(), "attention")
    p.ops = None
    return p, p.add_slot(Ref((4,), "float32", None, "cuda:0"), True)


def test_each_run_of_a_cudnn_plan_binds_its_own_addresses(tmp_path, monkeypatch):
    path = tmp_path / "mock.so"
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=MOCK.encode(), check=True
    )
    monkeypatch.setattr(backend, "_library", lambda mock=ctypes.CDLL(path): mock)  # noqa: B008
    mock, (p, x), simulator = backend._library(), builder(), Simulator()
    plan = backend.Descriptor(backend.Kind.EXECUTION_PLAN)
    backend.execute(p, plan, frontend._addresses(p, BUILT, {1: x.narrow(0, 2, 2)}))
    program = _native.Program(simulator._target, p.resources, False)
    add_calls(program, p.steps.pop()._replace(code=None), lambda _: mock)
    for address, workspace, stream in (4096, 1 << 20, 7), (8192, 2 << 20, 9):
        program.rehearse([address, workspace], 0, stream)
        seen = [*(ctypes.c_int64 * 8).in_dll(mock, "seen")]
        assert ctypes.c_float.from_address(seen.pop(5)).value == 0.125
        assert seen == [stream, workspace + 768, 1, address + 8, 6, 7, workspace + 512]
    assert ctypes.c_int64.in_dll(mock, "alive").value == 0 and p.workspace_bytes >= 1768


@pytest.mark.parametrize(
    "change",
    [
        {"variant_pack_uids": [1, 2]},
        {"workspace_modifications": {"7": [1, 0, ["43000000"]]}},
        {"variant_pack_replacements": [[1, [2, 64]]]},
    ],
)
def test_a_plan_that_the_frontend_must_prepare_is_refused(change):
    p, x = builder()
    with pytest.raises(Refused):
        frontend._addresses(p, BUILT | change, {1: x})


def test_ubjson():
    numbers = b"i\xffU\xffI\x01\x00l\xff\xff\xff\xfeL" + struct.pack(">q", 2**40)
    data = (
        b"{i\x01a[" + numbers + b"D" + struct.pack(">d", 0.5) + b"[]]U\x02\xc3\xa9{i\x00ZU\x01tT}"
    )
    expected = {"a": [-1, 255, 256, -2, 2**40, 0.5, []], "é": {"": None, "t": True}, "s": "]}"}
    assert ubjson.loads(data + b"i\x01sSi\x02]}}") == expected
    with pytest.raises(RuntimeError, match="unknown marker"):
        ubjson.loads(data)


@pytest.mark.parametrize("summed", [False, True])
def test_a_count_of_tokens_borrows_from_a_near_one(summed):
    def rounded(tokens):
        m, k = (96, tokens) if summed else (tokens, 96)
        a = Ref((1, m, k), "bfloat16", (0, 1, m) if summed else None)
        b, output = Ref((1, k, 40), "bfloat16"), Ref((1, m, 40), "bfloat16")
        stored = (*map(descriptors.Stored.of, (b, a, output, output)),)
        found = algorithms.with_round_tokens(stored)
        assert [x._replace(rows=0) for x in found] == [x._replace(rows=0) for x in stored]
        assert [x.rows for x in found[::2]] == (
            [found[1].rows, m] if summed else [k, found[1].rows]
        )
        return found[1].rows

    counts = np.arange(2, 5000)
    found = np.array([*map(rounded, counts.tolist())])
    assert (found >= counts).all() and (found <= counts + np.maximum(7, counts / 32)).all()
    assert [rounded(n) for n in (17, 32, 512, 4096, 16384)] == [17, 32, 512, 4096, 16384]
    assert len({*found}) < 200


LAUNCH = Launch(Kernel("map.cu", "map"), (1, 1, 1), (1, 1, 1), 0, 1, [])


@pytest.mark.parametrize(
    ("steps", "waits", "captured"),
    [
        ([LAUNCH, Calls([Call("cublasLt", "cublasLtMatmul", ())])], False, True),
        ([LAUNCH], True, False),
        ([LAUNCH, Callback(print)], False, False),
        ([Calls([Call("cusolver", "cusolverDnXgetrf", ())])], False, False),
        ([], False, False),
    ],
)
def test_which_calls_join_command_buffers(steps, waits, captured):
    assert (custom_call.target(steps, waits) == "baracuda") == captured
