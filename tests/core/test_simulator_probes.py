"""Each check of what is asynchronous, on a kernel that is right but for one named fault."""

import re

import numpy as np
import pytest

import baracuda_core as bc
from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.simulator import Simulator
from baracuda_core.backends.steps import Kernel
from baracuda_core.backends.tensor_map import tensor_map

HEAD = """#include <ptx/roles.cuh>
#include <ptx/tensor_core.cuh>
#include <ptx/tma.cuh>
#include <ptx/wgmma.cuh>
namespace bc {
using namespace ptx;
__global__ void probe(const __grid_constant__ TensorMap from, const __grid_constant__ TensorMap to,
                      const void* x, void* y, int fault) {
  const u32 t = threadIdx.x, lane = t % 32, warp = t / 32;
"""


class Probe:
    """In the body, `@name` is true only in the run with that fault, so one compile serves all."""

    def __init__(self, folder, body, threads, cluster=1):
        self.faults = [None, *dict.fromkeys(re.findall(r"@(\w+)", body))]
        body = re.sub(r"@(\w+)", lambda name: f"(fault == {self.faults.index(name[1])})", body)
        (folder / "probe.cu").write_text(f"{HEAD}{body}}}}}")
        self.kernel = Kernel(str(folder / "probe.cu"), "probe")
        self.threads, self.cluster = threads, cluster

    def run(self, x, y, fault=None, backwards=False, maps=None):
        arrays = [bc.asarray(x), bc.asarray(y.copy())]
        p = Builder(Simulator(), "cpu", bc.Preference(), "probe")
        p.ops, p.given, p.backend.backwards = None, 2, backwards
        refs = [p.add_slot(Ref(a.shape, a.dtype), a is arrays[1]) for a in arrays]
        made = [(maps or whole)(ref) for ref in refs]
        arguments = *made, *refs, i32(self.faults.index(fault))
        grid = cluster = self.cluster
        p.launch(
            self.kernel, grid, self.threads, *arguments, shared_bytes=64 << 10, cluster=cluster
        )
        p.backend.program(p).rehearse([array.data_ptr for array in arrays], 0, 0)
        return arrays[1].numpy()

    def check(self, x, expected, complaints):
        assert list(complaints) == self.faults[1:]
        for backwards in False, True:
            y = np.zeros_like(expected)
            np.testing.assert_array_equal(self.run(x, y, None, backwards), expected)
            for fault, complaint in complaints.items():
                with pytest.raises(bc.BackendError, match=complaint):
                    self.run(x, y, fault, backwards)
                    pytest.fail(f"{fault} passes")


def whole(ref):
    """Unswizzled boxes of one line, of 32 elements."""
    return tensor_map(ref, (32, ref.size // 32, 1), (32, 32), (32, 1, 1), 0)


LINES = np.arange(6 * 32, dtype=np.int32).reshape(6, 32)


def test_a_ring_of_tma_loads(tmp_path):
    body = """
  struct Shared { i32 stages[2][32]; Barrier full[2], empty[2]; };
  auto& [stages, full, empty] = aligned_shared<Shared>();
  if (t == 0 && !@uninitialised) {
    for (int i = 0; i < 2; ++i) full[i].init(1), empty[i].init(@few_counted ? 1 : 2);
    if (!@unpublished) publish_barriers();
  }
  if (!@early_use) __syncthreads();
  for (int turn = 0; turn < 6; ++turn) {
    const int i = turn % 2;
    if (t == 64) {
      if (!@unreleased) empty[i].wait(turn / 2 - 1);
      full[i].arrive_expecting(@few_bytes ? 64 : @many_bytes ? 256 : 128);
      load_box(stages[i], from, {0, turn}, full[i]);
    } else if (t < 64) {
      if (!(@unfilled && turn == 5)) full[i].wait(turn / 2);
      if (@early_release && lane == 0) empty[i].arrive();
      ((i32*)y)[turn * 32 + lane] = stages[i][lane];
      if (!@lanes_behind) __syncwarp();
      if (lane == 0 && !@early_release) empty[i].arrive();
    }
  }
  if (t == 64 && @in_flight) {
    empty[0].wait(2), full[0].arrive_expecting(128), load_box(stages[0], from, {0, 0}, full[0]);
  }"""
    unready = "not initialised, or with no barrier since"
    complaints = {
        "uninitialised": unready,
        "few_counted": "too many arrivals|two phases ahead|load overwrites",
        "unpublished": "no publish_barriers",
        "early_use": unready,
        "unreleased": "last phase was not waited for",
        "few_bytes": "gets 64 more bytes than it expects",
        "many_bytes": "deadlock.* lacks 0 of 1 arrivals and 128 bytes",
        "unfilled": "being loaded, with no wait|load overwrites",
        "early_release": "load overwrites shared memory that thread .* read|being loaded",
        "lanes_behind": "load overwrites shared memory that thread .* read",
        "in_flight": "exits with a load in flight",
    }
    Probe(tmp_path, body, 96).check(LINES, LINES, complaints)


def test_phases(tmp_path):
    body = """
  __shared__ Barrier posted, taken;
  __shared__ i32 post;
  if (t == 0) posted.init(1), taken.init(1);
  __syncthreads();
  for (int turn = 0; turn < 6; ++turn) {
    if (t == 0) {
      if (@laps) posted.wait(turn - 1); else taken.wait(turn - 1);
      if (!@late_write && !@laps) post = turn;
      posted.arrive();
      if (@late_write) post = turn;
      if (@twice) posted.arrive();
    } else if (warp == 1 && !(@skips && turn < 2)) {
      posted.wait(turn);
      if (!@laps) ((i32*)y)[turn * 32 + lane] = post * 32 + lane;
      if (elect_one()) taken.arrive();
    } else if (t == 64 && @skips && turn < 2) {
      posted.wait(turn), ((i32*)y)[0] = post, taken.arrive();
    }
  }"""
    complaints = {
        "laps": "two phases ahead",
        "late_write": "race",
        "twice": "too many arrivals",
        "skips": "two phases ahead|race|too many arrivals",
    }
    Probe(tmp_path, body, 96).check(LINES, LINES, complaints)


def test_tma_stores(tmp_path):
    body = """
  auto& lines = aligned_shared<i32[2][32]>();
  for (int turn = 0; turn < 6; ++turn) {
    if (lane == 0 && !@unread) wait_for_stores<1>();
    if (!@lanes_ahead) __syncwarp();
    if (@early_fence) fence_async_proxy();
    lines[turn % 2][lane] = turn * 32 + lane;
    if (!@early_fence && (!@one_fence || lane == 0)) fence_async_proxy();
    if (!@lanes_behind || turn) __syncwarp();
    if (lane == 0) store_box(to, {0, turn}, lines[turn % 2]);
    if (lane == 0 && !@uncommitted) commit_stores();
  }
  if (!@exits) wait_for_stores<0>();"""
    reading = "a TMA store of warp 0 reads, and has not been waited for"
    complaints = {
        "unread": reading,
        "lanes_ahead": "TMA store",
        "early_fence": "TMA store reads .* no proxy fence",
        "one_fence": "TMA store reads .* no proxy fence",
        "lanes_behind": "race: .*TMA store",
        "uncommitted": reading,
        "exits": "exits with a TMA store",
    }
    Probe(tmp_path, body, 32).check(LINES, LINES, complaints)


def test_multicast(tmp_path):
    body = """
  struct Shared { i32 stage[2][32]; Barrier full, empty; };
  auto& [stage, full, empty] = aligned_shared<Shared>();
  const u32 rank = blockIdx.x;
  if (t == 0) full.init(1), empty.init(@own_release ? 1 : 2), publish_barriers();
  if (@own_barrier) __syncthreads(); else cluster_arrive(), cluster_wait();
  for (int turn = 0; turn < 3; ++turn) {
    if (t == 32) {
      empty.wait(turn - 1), full.arrive_expecting(256);
      multicast_box(stage[rank], from, {0, 2 * turn + rank}, full, 3);
    } else if (t < 32) {
      full.wait(turn);
      ((i32*)y)[(2 * turn + 1 - rank) * 32 + lane] = stage[1 - rank][lane];
      __syncwarp();
      if (@own_release ? lane == rank : lane < 2) empty.arrive_in_block(lane);
    }
  }
  if (t == 32 && !@exits) empty.wait(2);"""
    complaints = {
        "own_release": "load overwrites .* of block|being loaded",
        "own_barrier": "another block's mbarrier, with no cluster barrier",
        "exits": "has exited|may have exited",
    }
    Probe(tmp_path, body, 64, cluster=2).check(LINES, LINES, complaints)


def test_a_read_of_another_block(tmp_path):
    body = """
  __shared__ u32 lines[3][32];
  const u32 rank = blockIdx.x;
  if (!@late_write) lines[warp][lane] = rank * 96 + t;
  cluster_arrive(), cluster_wait();
  if (@late_write) lines[warp][lane] = rank * 96 + t, __syncthreads();
  ((u32*)y)[(1 - rank) * 96 + t] = load_from_block(&lines[warp][lane], 1 - rank);
  cluster_arrive(), cluster_wait();"""
    complaints = {"late_write": "race: it reads shared memory that thread .* of block . wrote"}
    Probe(tmp_path, body, 96, cluster=2).check(LINES, LINES, complaints)


def test_roles(tmp_path):
    body = """
  __shared__ i32 line[32];
  if (t >= 256) {
    if (@swells) shrink_registers<176>(); else if (@keeps) shrink_registers<48>();
    else shrink_registers<40>();
    return;
  }
  grow_registers<232>();
  for (int turn = 0; turn < 6; ++turn) {
    if (warp == 0) {
      line[lane] = turn * 32 + lane;
      arrive_named(1, @counts ? 96 : 64);
      if (!@overwrites) sync_named(2, 64);
    } else if (warp == 4) {
      if (@unfilled) arrive_named(1, 64); else sync_named(1, 64);
      ((i32*)y)[turn * 32 + lane] = line[lane];
      if (!@absent) arrive_named(2, 64);
    }
  }"""
    complaints = {
        "swells": "shrinks 168 registers to 176",
        "keeps": "deadlock.* setmaxnreg to give it 232",
        "counts": "named barrier 1 with counts of",
        "overwrites": "named barrier 1, with no wait for its last opening|race",
        "unfilled": "race|named barrier 1, with no wait",
        "absent": "deadlock.* named barrier 2, which has 32 of 64",
    }
    Probe(tmp_path, body, 384).check(LINES, LINES, complaints)


def test_wgmma(tmp_path):
    body = """
  struct Shared { f16 tile[64][64]; Barrier full, empty; };
  auto& [tile, full, empty] = aligned_shared<Shared>();
  if (t == 0) full.init(32), empty.init(4);
  __syncthreads();
  if (warp == 4) {
    for (u32 line = lane; line < 64; line += 32) {
      for (u32 chunk = 0; chunk < 8; ++chunk)
        copy_async(&tile[line][(chunk ^ line % 8) * 8], (f16*)x + line * 64 + chunk * 8);
    }
    if (@in_flight) full.arrive(); else full.arrive_after_copies();
    empty.wait(0);
    tile[0][32 + lane] = {};
    return;
  }
  auto at = [&, &tile = tile](u32 k) { return SharedMatrix<f16>{tile, 2 * k}; };
  f32 d[8] = {};
  if (@early_proxy_fence) fence_async_proxy();
  full.wait(0);
  if (!@early_proxy_fence) fence_async_proxy();
  Pack<u32, 4> a = {};
  auto load = [&, &tile = tile] {
    a = load_matrices(&tile[16 * warp + lane % 16][((6 + lane / 16) ^ lane % 8) * 8]);
  };
  if (!@late_operand && !@in_flight) load();
  if (!@unfenced) wgmma_fence();
  if (@late_operand) load();
  if (@late_sums) d[3] = 1;
  wgmma(d, at(0), at(0)), wgmma(d, at(16), at(16)), wgmma_commit();
  wgmma(d, at(32), at(32)), wgmma_commit();
  wgmma_wait<1>();
  if (!@one_short || warp) wgmma(d, a, at(48));
  if (!@uncommitted) wgmma_commit();
  if (@scales) d[0] *= 2;
  if (@early_release && elect_one()) empty.arrive();
  if (@last_group) wgmma_wait<1>(); else wgmma_wait<0>(d);
  for (int i = 0; i < 8; ++i) {
    const u32 row = 16 * warp + lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    ((f32*)y)[row * 16 + column] = d[i];
  }
  if (!@early_release && elect_one()) empty.arrive();
  if (@exits) __syncthreads(), fence_async_proxy(), wgmma(d, at(0), at(0)), wgmma_commit();"""
    complaints = {
        "in_flight": "wgmma reads shared memory whose cp.async has not been waited for",
        "early_proxy_fence": "wgmma reads .* no proxy fence",
        "late_operand": "no wgmma_fence since its A registers were written",
        "unfenced": "no wgmma_fence before it",
        "late_sums": "no wgmma_fence since its accumulator was written",
        "one_short": "do not all run each wgmma",
        "uncommitted": "reads an accumulator whose wgmma has not been committed",
        "scales": "accumulator whose wgmma has not been waited for",
        "early_release": "race: it writes shared memory that .*a wgmma",
        "last_group": "reads an accumulator whose wgmma has not been waited for",
        "exits": "exits with an accumulator",
    }
    x = np.random.default_rng(0).integers(-8, 8, (64, 64)).astype(np.float16)
    Probe(tmp_path, body, 160).check(x, np.float32(x) @ np.float32(x[:16]).T, complaints)


# The box from (first, -2) goes to shared memory, which follows the tensor's 16 lines in y.
BOXES = """
  struct Shared { u8 box[1024]; Barrier full; };
  auto& [box, full] = aligned_shared<Shared>();
  const i32 bytes = *(const u8*)x * 8, first = -16 / *((const u8*)x + 1);
  full.init(1), publish_barriers(), full.arrive_expecting(bytes);
  load_box(box, from, {first, -2}, full), full.wait(0);
  store_box(to, {first, -2}, box), commit_stores(), wait_for_stores<0>();
  for (int i = 0; i < bytes; ++i) ((u8*)y)[2048 + i] = box[i];"""


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
@pytest.mark.parametrize(("line", "swizzle"), [(48, 0), (32, 32), (64, 64), (128, 128)])
def test_boxes_are_clipped_and_swizzled(tmp_path, dtype, line, swizzle):
    size = np.dtype(dtype).itemsize
    x = np.random.default_rng(0).integers(1, 256, (24, 128), np.uint8)
    x[0, :2] = line, size

    def maps(ref):
        return tensor_map(
            ref, (20 // size, 5, 1), (128 // size,) * 2, (line // size, 8, 1), swizzle
        )

    y = Probe(tmp_path, BOXES, 1).run(x.view(dtype), np.zeros_like(x).view(dtype), maps=maps)
    width = min(20, line - 16)
    stored, box = np.zeros((16, 128), np.uint8), np.zeros((8, line), np.uint8)
    stored[:5, :width] = box[2:7, 16 : 16 + width] = x[:5, :width]
    # CUDA's guide: chunk c of each 128 bytes r lies at c ^ r % (swizzle / 16).
    chunks = np.arange(box.size // 16)
    swizzled = box.reshape(-1, 16)[chunks ^ chunks // 8 % max(swizzle // 16, 1)]
    expected = np.concatenate([stored.ravel(), swizzled.ravel()])
    np.testing.assert_array_equal(y.view(np.uint8).ravel()[: expected.size], expected)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"strides": (33, 32)}, "stride"),
        ({"strides": (32, 2**38)}, "stride"),
        ({"sizes": (32, 0, 1)}, "size"),
        ({"sizes": (32, 2**32 + 1, 1)}, "size"),
        ({"box": (32, 257, 1)}, "1 to 256"),
        ({"box": (6, 1, 1)}, "multiple of 16 bytes"),
        ({"swizzle": 64}, "longer than its swizzle"),
    ],
)
def test_tensor_maps_are_checked_as_the_driver_does(tmp_path, change, complaint):
    given = {"sizes": (32, 6, 1), "strides": (32, 32), "box": (32, 1, 1), "swizzle": 0} | change
    with pytest.raises(bc.BackendError, match=f"encoding a tensor map.*{complaint}"):
        Probe(tmp_path, BOXES, 1).run(LINES, LINES, maps=lambda ref: tensor_map(ref, **given))


@pytest.mark.parametrize(("offset", "complaint"), [(4, "address"), (-4096, "outside the plan")])
def test_a_tensor_map_starts_aligned_and_in_memory(tmp_path, offset, complaint):
    def maps(ref):
        sizes, strides = (32, 6, 1), (32, 32)
        return tensor_map(ref.view(ref.shape, None, offset), sizes, strides, (32, 1, 1), 0)

    x = LINES.copy()
    x.view(np.uint8).ravel()[:2] = 128, 4
    with pytest.raises(bc.BackendError, match=complaint):
        Probe(tmp_path, BOXES, 1).run(x, LINES, maps=maps)
