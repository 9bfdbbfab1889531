"""Locks between processes, as byte ranges of one file.

These are POSIX record locks: cluster file systems carry them between nodes, a forked child does not
inherit them, and the system frees them when their holder dies.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SEAT, _QUEUE, _GATE = range(3)
_NETWORK_TYPES = (
    *("9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "cvfs", "drvfs", "fuse", "gfs", "glusterfs", "gpfs"),
    *("lustre", "macfuse", "nfs", "ocfs", "osxfuse", "panfs", "prl_fs", "pvfs", "smb", "vboxsf"),
    *("virtiofs", "webdav", "wekafs"),
)
_NODE_LOCAL_OPTIONS = {"local_lock=all", "local_lock=posix", "localflock", "nobrl", "noflock", "nolock"}


def network_options(folder: Path) -> set[str] | None:
    """The mount options of the network file system that holds `folder`, or None on a local disk."""
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return set(mount.opts.split(",")) if mount and mount.fstype.startswith(_NETWORK_TYPES) else None


def node_local(options: set[str]) -> list[str]:
    """The mount options that keep locks from reaching other nodes."""
    return sorted(options & _NODE_LOCAL_OPTIONS)


class Locks:
    """The seat says who uses the ledger; the gate keeps commits apart from reads that LMDB cannot see."""

    def __init__(self, path: Path, *, writable: bool) -> None:
        self._file = None
        if writable or path.exists():  # every writer makes the file, so without it there is none
            self._file = open(path, "a+b" if writable else "rb", buffering=0)  # noqa: SIM115

    def take_seat(self, *, alone: bool) -> bool:
        """Users of LMDB's lock table share the seat. A writer without that table needs it alone."""
        try:
            self._lock(_SEAT, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return self._file is not None

    def enter_gate(self, *, alone: bool) -> None:
        # Passing through the queue first keeps a stream of readers from starving a writer.
        mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
        try:
            self._lock(_QUEUE, mode)
            self._lock(_GATE, mode)
        finally:
            self._lock(_QUEUE, fcntl.LOCK_UN)

    def leave_gate(self) -> None:
        self._lock(_GATE, fcntl.LOCK_UN)

    @contextmanager
    def gate(self, *, alone: bool) -> Iterator[None]:
        try:
            self.enter_gate(alone=alone)
            yield
        finally:
            self.leave_gate()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _lock(self, byte: int, mode: int) -> None:
        if self._file:
            fcntl.lockf(self._file, mode, 1, byte, os.SEEK_SET)
