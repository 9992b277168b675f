"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path


def publish(path: Path, content: bytes, durable: bool = False) -> None:
    """By rename, so that no process sees half a file.

    `durable` is for a user's own file: a power cut leaves no half of it either, and as with a plain
    write, a link is followed and the permissions are kept.
    """
    if durable:
        path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"tmp{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            if durable:
                with suppress(OSError):  # there is no file yet, or the file system has no modes
                    shutil.copymode(path, temporary)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    if durable:  # the new name is part of the folder's data
        with suppress(OSError):  # some network file systems cannot sync a folder
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
