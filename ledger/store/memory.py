"""A store in memory, for bundles and quick tests."""

import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import get_args

from counterfoil.ledger.errors import InvalidInput, StoreError
from counterfoil.ledger.store.interface import T, Table

Rows = dict[Table, dict[int, bytes]]
Pairs = dict[bytes, list[tuple[int, int]]]  # under each key, rising: a number, and the commit that filed it


class MemorySnapshot:
    """Shares the store's dictionaries, and looks past whatever came after its own commit."""

    def __init__(self, rows: Rows, pairs: Pairs, sizes: dict[Table, int], commit: int) -> None:
        self._rows, self._pairs, self._sizes, self._commit = rows, pairs, sizes, commit

    def size(self, table: Table) -> int:
        return self._sizes[table]

    def get(self, table: Table, number: int) -> bytes | None:
        return self._rows[table].get(number) if number < self._sizes[table] else None

    def scan(self, table: Table) -> Iterator[tuple[int, bytes]]:
        rows, size = self._rows[table].copy(), self._sizes[table]
        return (row for row in rows.items() if row[0] < size)

    def lookup(self, key: bytes) -> list[int]:
        return [number for number, commit in self._pairs.get(key, ()) if commit <= self._commit]

    def gather(self, keys: Iterable[bytes]) -> set[int]:
        return {number for key in keys for number in self.lookup(key)}

    def last(self, key: bytes, below: int) -> int | None:
        filed = self._pairs.get(key, ())
        for place in range(bisect_left(filed, (below,)) - 1, -1, -1):
            number, commit = filed[place]
            if commit <= self._commit:
                return number
        return None

    def has(self, keys: Iterable[bytes], number: int) -> bool:
        return all(self.last(key, number + 1) == number for key in keys)

    def most_pairs(self) -> int:
        return sum(map(len, list(self._pairs.values())))

    def index(self, prefix: bytes = b"") -> Iterator[tuple[bytes, int]]:
        keys = sorted(key for key in list(self._pairs) if key.startswith(prefix))
        return ((key, number) for key in keys for number in self.lookup(key))


class MemoryTransaction(MemorySnapshot):
    def __init__(self, base: MemorySnapshot) -> None:
        super().__init__(base._rows, base._pairs, dict(base._sizes), base._commit + 1)
        self._placed: list[tuple[Table, int]] = []
        self._filed: set[bytes] = set()

    def push(self, table: Table, value: bytes) -> int:
        number = self._sizes[table]
        self.place(table, number, value)
        return number

    def place(self, table: Table, number: int, value: bytes) -> None:
        """Add a row at the end or beyond it, leaving a gap."""
        if number < self._sizes[table]:
            raise InvalidInput(f"Row {number} of the {table} table is repeated or out of order.")
        self._placed.append((table, number))
        self._rows[table][number] = value
        self._sizes[table] = number + 1

    def file(self, keys: Iterable[bytes], number: int) -> None:
        filing = number, self._commit
        for key in keys:
            self._filed.add(key)
            filed = self._pairs.setdefault(key, [])
            if not filed or filed[-1][0] < number:
                filed.append(filing)
            elif not self.has([key], number):
                self._pairs[key] = sorted([*filed, filing])  # a new list, as a reader may be inside the old one

    def _undo(self) -> None:
        for table, number in self._placed:
            self._rows[table].pop(number, None)
        for key in self._filed:
            self._pairs[key] = [filing for filing in self._pairs.get(key, ()) if filing[1] < self._commit]


class MemoryStore:
    def __init__(self) -> None:
        tables = get_args(Table)
        self._latest = MemorySnapshot({table: {} for table in tables}, {}, dict.fromkeys(tables, 0), 0)
        self._lock = threading.RLock()
        self._writing = self._closed = False

    def read(self) -> AbstractContextManager[MemorySnapshot]:
        self._require_open()
        return nullcontext(self._latest)

    def write(self, change: Callable[[MemoryTransaction], T]) -> T:
        with self._lock:
            self._require_open()
            if self._writing:
                raise StoreError("A write cannot start inside another write. Use the open transaction.")
            new = MemoryTransaction(self._latest)
            try:
                self._writing = True
                result = change(new)
            except BaseException:
                new._undo()
                raise
            finally:
                self._writing = False
            self._latest = MemorySnapshot(new._rows, new._pairs, dict(new._sizes), new._commit)
            return result

    def damage(self) -> list[str]:
        return []

    def close(self) -> None:
        self._closed = True

    def _require_open(self) -> None:
        if self._closed:
            raise StoreError("The ledger is closed. Open it again to use it.")
