"""The disk cache of compiled kernels. It is disposable: any fault in it is a miss."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from baracuda_core.files import publish

_SUFFIX = ".kernel"
_DIGEST_BYTES = 32
_DEFAULT_LIMIT = 1 << 30


def folder() -> Path:
    if chosen := os.environ.get("BARACUDA_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "baracuda"


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def entries() -> list[Path]:
    return list(folder().glob(f"*{_SUFFIX}"))


def read(key: str) -> bytes | None:
    try:
        stored = (folder() / f"{key}{_SUFFIX}").read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def write(key: str, content: bytes) -> None:
    with suppress(OSError):
        publish(folder() / f"{key}{_SUFFIX}", hashlib.sha256(content).digest() + content)
        # Listing the folder is slow, so one write in 16 does it.
        if key.startswith("0"):
            trim(size_limit())


def size_limit() -> int:
    chosen = os.environ.get("BARACUDA_CACHE_BYTES", "")
    return int(chosen) if chosen.isdigit() else _DEFAULT_LIMIT


def trim(limit: int) -> None:
    """Removes the oldest entries until the rest fit in `limit` bytes."""
    stats = []
    for path in entries():
        with suppress(OSError):
            stats.append((path.stat(), path))
    total = 0
    for stat, path in sorted(stats, key=lambda entry: -entry[0].st_mtime):
        total += stat.st_size
        if total > limit:
            path.unlink(missing_ok=True)
