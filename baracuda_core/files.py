"""Writing a file whole or not at all."""

import os
import secrets
from pathlib import Path


def publish(path: Path, content: bytes, durable: bool = False) -> None:
    """By rename, so that no process sees half a file. If `durable`, neither does a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"tmp{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
