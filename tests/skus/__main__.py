"""Compiles the kernels of each listed SKU or, with CUDA 12's NVRTC, of each template."""

import argparse
import os
import pickle
import subprocess
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

from baracuda_core import catalog
from baracuda_core.backends.cuda.absent import TYPICAL
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import paths
from baracuda_core.base.parallel import cores
from sanitizer import cases
from skus import batches
from skus.planned import rows_with_kernels

ROOT = Path(__file__).parents[2]


def every_sku(ops, archs, jobs):
    by_arch, unserved, rows = defaultdict(dict), defaultdict(list), 0
    for op in ops:
        for row, kernels in rows_with_kernels(op, archs):
            rows += 1
            by_arch[row["arch"]].update(dict.fromkeys(kernels or ()))
            if kernels is None:
                unserved[op.name, row["sku"], row["arch"]].append(row["dtype"])
    for sku, dtypes in unserved.items():
        print("no sample is served by", *sku, "in", *dtypes)
    print(f"{rows} SKUs have {sum(map(len, by_arch.values()))} kernels", flush=True)
    failed = [*batches.errors(by_arch, jobs)]
    print(*failed, f"{len(failed)} do not compile", sep="\n")
    return bool(failed or unserved)


def with_cu12(ops, archs, jobs):
    """The oldest NVRTC that the extra allows."""
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    wanted = [name for name in extra["cu12"] if name.startswith("cuda-bindings")]
    (nvrtc,) = [name.replace(">=", "==") for name in extra["cu12"] if "nvrtc" in name]
    site = ROOT / "build" / nvrtc
    if not site.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
        subprocess.run([*pip, *wanted, nvrtc], check=True)
    sources = [Kernel(str(p.relative_to(paths.KERNELS)), "") for p in paths.KERNELS.rglob("*.cu")]
    by_arch = {}
    for arch in archs:
        kernels = {k for case in cases.choose(ops, TYPICAL[arch], 2) for k in case.kernels}
        used = {kernel.source for kernel in kernels}
        by_arch[arch] = [*kernels, *(source for source in sources if source.source not in used)]
    (site / "kernels.pickle").write_bytes(pickle.dumps(by_arch))
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")]),
        "LD_PRELOAD": str(site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
    }
    command = [sys.executable, "-m", batches.__name__, site / "kernels.pickle", "12", str(jobs)]
    return subprocess.run(command, env=environment).returncode


def main():
    parser = argparse.ArgumentParser("scripts/check-skus")
    parser.add_argument("--ops", help="only these ops or families")
    parser.add_argument("--archs", default=",".join(TYPICAL))
    parser.add_argument("--jobs", type=int, default=cores())
    parser.add_argument("--cu12", action="store_true", help="every source and template, by CUDA 12")
    given = parser.parse_args()
    named = set((given.ops or "").split(","))
    ops = [op for op in catalog.all_ops() if not given.ops or named & {op.name, op.family}]
    sys.exit((with_cu12 if given.cu12 else every_sku)(ops, given.archs.split(","), given.jobs))


if __name__ == "__main__":
    main()
