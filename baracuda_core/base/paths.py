"""Where the registry and the kernel sources lie: inside a wheel's package, or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "registry").is_dir() else _PACKAGE.parent

REGISTRY = _ROOT / "registry"
KERNELS = _ROOT / "kernels_cu"
INCLUDE = KERNELS / "include"
PTX_TWINS = _ROOT / ("backends/simulator" if _ROOT is _PACKAGE else "tests/simulator") / "include"
