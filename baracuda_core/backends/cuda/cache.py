"""The disk cache of compiled kernels. It is disposable: any fault in it is a miss."""

import hashlib
import os
import warnings
from contextlib import suppress
from pathlib import Path

from baracuda_core.base.files import publish

_SUFFIX = ".kernel"
_DIGEST_BYTES = 32
_DEFAULT_LIMIT = 1 << 30
_room: dict[Path, int] = {}


def folder() -> Path:
    if chosen := os.environ.get("BARACUDA_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "baracuda"


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def entries() -> list[Path]:
    return list(folder().glob(f"*{_SUFFIX}"))


def read(key: str) -> bytes | None:
    path = folder() / f"{key}{_SUFFIX}"
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # so that it is removed last
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def write(key: str, content: bytes) -> None:
    place, limit = folder(), size_limit()
    with suppress(OSError):
        publish(place / f"{key}{_SUFFIX}", hashlib.sha256(content).digest() + content)
        # Listing the folder is slow. It is put off until this process alone has filled the room
        # that was left, or has written enough that others may have.
        _room[place] = _room.get(place, 0) - _DIGEST_BYTES - len(content)
        if _room[place] < 0:
            _room[place] = min(limit - trim(limit), limit // 64)


def size_limit() -> int:
    if not (chosen := os.environ.get("BARACUDA_CACHE_BYTES")):
        return _DEFAULT_LIMIT
    from pydantic import ByteSize, TypeAdapter

    try:
        return int(TypeAdapter(ByteSize).validate_python(chosen))
    except ValueError:
        warnings.warn(f"BARACUDA_CACHE_BYTES is {chosen!r}; write it as 500MB", stacklevel=1)
        return _DEFAULT_LIMIT


def trim(limit: int) -> int:
    """Removes the least recently used entries until the rest fit, and gives the rest's bytes."""
    stats = []
    for path in entries():
        with suppress(OSError):
            stats.append((path.stat(), path))
    total = kept = 0
    for stat, path in sorted(stats, key=lambda entry: -entry[0].st_mtime_ns):
        total += stat.st_size
        if total > limit:
            path.unlink(missing_ok=True)
        else:
            kept = total
    return kept
