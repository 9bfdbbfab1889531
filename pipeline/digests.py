"""Digests of files. A large file's is kept in the user's cache folder for as long as the file cannot have changed."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from blake3 import blake3
from platformdirs import user_cache_path

from counterfoil.ledger.canonical import digest, text_id
from counterfoil.ledger.files import flush

_CLOCK_TICK_NS = 2 * 10**9
_SAMPLES, _SAMPLE_BYTES = 32, 4096


def file_digest(path: Path) -> str:
    return blake3(max_threads=blake3.AUTO).update_mmap(path).hexdigest()


def _stamp(path: Path) -> tuple[int, str]:
    """When the file last changed, which no program can set, and all else that tells it from another."""
    # Opening it makes NFS ask the server. A plain `stat` may answer from a cache.
    with path.open("rb", buffering=0) as stream:
        status = os.fstat(stream.fileno())
        # Container images and bucket mounts make their times and inodes up, so two files can agree in them.
        samples = b""
        for place in range(_SAMPLES + 1):
            stream.seek(max(0, status.st_size - _SAMPLE_BYTES) * place // _SAMPLES)
            samples += stream.read(_SAMPLE_BYTES)
    return (
        status.st_ctime_ns,
        f"{status.st_mtime_ns} {status.st_size} {status.st_ino} {status.st_dev} {digest(samples)}",
    )


def remembered_digest(path: Path) -> str:
    started, stamp = time.time_ns(), _stamp(path)
    note = user_cache_path("counterfoil") / "digests" / text_id(f"{path.resolve()} {stamp}")
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", known := note.read_text("ascii")):
            return known
    # Writing through a memory map changes the file's times only when the page had been saved since its last write.
    with suppress(OSError):
        flush(path)
    found = file_digest(path)
    # A file written within one tick of the file system's clock could change again and keep its stamp.
    if started - stamp[0] > _CLOCK_TICK_NS and _stamp(path) == stamp:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(found, "ascii")
    return found
