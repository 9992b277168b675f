"""Many kernels of one source in one compile, since reading the headers is much of its time."""

import pickle
import re
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from baracuda_core import CompileError
from baracuda_core.backends.cuda.absent import TYPICAL
from baracuda_core.backends.cuda.compiler import compile_kernel, nvrtc_version
from baracuda_core.backends.cuda.libraries import nvrtc_knows
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.parallel import cores

_INCLUDE = re.compile(r"^\s*#\s*include.*$", re.MULTILINE)
_BATCH = 48


def _errors(kernels, arch):
    parts = [
        f"namespace k{i} {{\n{kernel.prelude}\n__device__ auto instance = &{kernel.name};\n}}"
        for i, kernel in enumerate(kernels)
    ]
    whole = kernels[0] if len(kernels) == 1 else Kernel(kernels[0].source, "", "\n".join(parts))
    try:
        cubin = compile_kernel(whole, arch)
    except CompileError as error:
        if len(kernels) == 1:
            return [str(error)[:1500]]
        half = len(kernels) // 2
        return _errors(kernels[:half], arch) + _errors(kernels[half:], arch)
    assert not whole.prelude or kernels[0].template.encode() in cubin.image
    return []


def errors(by_arch, jobs=None):
    """Only kernels with the same headers share a compile, so that a missing one shows."""
    groups = defaultdict(list)
    for arch, kernels in by_arch.items():
        for kernel in kernels:
            groups[arch, kernel.source, *sorted({*_INCLUDE.findall(kernel.prelude)})].append(kernel)
    with ProcessPoolExecutor(jobs or cores(), get_context("fork")) as pool:
        compiles = [
            pool.submit(_errors, kernels[start : start + _BATCH], arch)
            for (arch, *_), kernels in groups.items()
            for start in range(0, len(kernels), _BATCH)
        ]
        for done in compiles:
            yield from done.result()


if __name__ == "__main__":  # in an environment with another NVRTC, and no PyTorch
    path, major, jobs = sys.argv[1:]
    assert nvrtc_version()[0] == int(major), f"NVRTC {nvrtc_version()} was loaded"
    by_arch = pickle.loads(Path(path).read_bytes())
    by_arch = {arch: by_arch[arch] for arch in by_arch if nvrtc_knows(TYPICAL[arch].capability)}
    failed = [*errors(by_arch, int(jobs))]
    version, count = ".".join(map(str, nvrtc_version())), sum(map(len, by_arch.values()))
    print(*failed, f"NVRTC {version}: {count} kernels, {len(failed)} failed", sep="\n")
    sys.exit(bool(failed))
