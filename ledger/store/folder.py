"""The files of a ledger's folder: telling a ledger from anything else, and making a new one."""

import os
import time
from contextlib import closing
from pathlib import Path

import lmdb

from counterfoil.ledger.errors import DamagedLedger, StoreError
from counterfoil.ledger.files import flush
from counterfoil.ledger.store.layout import INDEX, STATE_KEY, TABLES, State
from counterfoil.ledger.store.locks import Locks
from counterfoil.ledger.store.pages import latest_commit

DATA, LOCK_TABLE, LOCKS = "data.mdb", "lock.mdb", "ledger.lock"
SHELF = "adapters"
_DRAFT, _WRITER = "data.mdb.new", "writer.lock"
_LOCK_TABLE_BYTES = 1 << 16  # room for about a thousand snapshots at once
_OURS = {DATA, LOCK_TABLE, LOCKS, _DRAFT, SHELF, "lost+found"}
_NOTES = {".err", ".json", ".log", ".md", ".out", ".rst", ".toml", ".txt", ".yaml", ".yml"}


def holds_ledger(folder: Path) -> bool:
    if folder.exists() and not folder.is_dir():
        raise StoreError(f"{folder} is a file, but a ledger is a folder. Check the path.")
    was_used = (folder / LOCK_TABLE).exists()  # asked first, because a new ledger gets it last
    if (folder / DATA).is_file():
        return True
    if was_used:
        raise DamagedLedger(
            f"The ledger at {folder} has lost its {DATA}. Restore it, or delete the folder to start again."
        )
    return False


def require_vacant(folder: Path) -> None:
    """A new ledger may sit beside notes and settings, but not in a folder that has another use."""
    for entry in sorted(folder.iterdir()) if folder.exists() else []:
        if not (entry.name in _OURS or entry.name.startswith(".") or entry.suffix.lower() in _NOTES):
            raise StoreError(
                f"{folder} is not a ledger, and it holds other things, such as {entry.name!r}. "
                "Choose a new or empty folder."
            )


def create(folder: Path) -> None:
    """Make the data file under another name and rename it, so that it is whole or absent."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with closing(Locks(folder / LOCKS, writable=True)) as locks, locks.gate(alone=True):
        if (folder / DATA).exists():
            return
        draft = folder / _DRAFT
        draft.unlink(missing_ok=True)
        with lmdb.open(str(draft), subdir=False, lock=False, max_dbs=4, mode=0o666, lib_version=0) as env:
            for commit in (1, 2):  # one for each of LMDB's two headers
                with env.begin(write=True) as txn:
                    for table in TABLES:
                        env.open_db(table.encode(), txn)
                    env.open_db(INDEX.encode(), txn, dupsort=True, dupfixed=True)
                    txn.put(STATE_KEY, State(commit, dict.fromkeys(TABLES, 0)).encode())
        draft.rename(folder / DATA)
        flush(folder, *(path.parent for path in made))


def has_lock_table(folder: Path) -> bool:
    table = folder / LOCK_TABLE
    return os.access(table, os.W_OK, effective_ids=True) and table.stat().st_size >= _LOCK_TABLE_BYTES


def make_lock_table(folder: Path) -> None:
    """LMDB would map a sparse file, and touching that on a full disk is a SIGBUS."""
    if not has_lock_table(folder):
        with open(folder / LOCK_TABLE, "ab") as table:
            table.write(bytes(max(0, _LOCK_TABLE_BYTES - table.tell())))


def claim(folder: Path) -> str:
    """Name this process as the writer. Some network file systems keep locks to one node, and do not say so."""
    name = f"process {os.getpid()} on {os.uname().nodename} at {time.time_ns()}"
    (folder / _WRITER).write_text(name)
    return name


def require_unrivalled(folder: Path, name: str, commit: int) -> None:
    with open(folder / DATA, "rb", buffering=0) as fresh:
        if (folder / _WRITER).read_text() != name or latest_commit(fresh.fileno()).state.commit != commit:
            raise StoreError(
                f"Another node opened the ledger at {folder} for writing, as this file system does not "
                "share locks between nodes. Nothing was written. Run one writer at a time."
            )
