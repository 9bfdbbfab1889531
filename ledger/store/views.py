"""Snapshots and transactions over LMDB.

Nothing is ever removed, and each pair in the index names the commit that filed it. So a snapshot is just
a commit and three sizes, which any later LMDB transaction can serve by looking past what came after.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar, cast

import lmdb

from counterfoil.ledger.errors import DamagedLedger, StoreError
from counterfoil.ledger.store.environment import LOCK, Environment, LmdbHandle
from counterfoil.ledger.store.failures import explain
from counterfoil.ledger.store.interface import Table
from counterfoil.ledger.store.layout import FILING, INDEX, NUMBER, State

Read = TypeVar("Read", bound=Callable[..., Any])
Filing = tuple[bytes, tuple[int, ...]]  # a key, then its number and commit
_BATCH_BYTES, _BATCH_PAIRS = 1 << 18, 1024
_number, _filing, _unfile = NUMBER.pack, FILING.pack, FILING.unpack


class _View:
    """The reads, for a caller who holds the lock. Iterators keep no cursor position between batches."""

    def __init__(self, env: Environment, txn: LmdbHandle, state: State) -> None:
        self._env = env
        self._commit, self._sizes = state
        self._bind(txn)

    def _bind(self, txn: LmdbHandle) -> None:
        self._txn, self._tables = txn, self._env.tables
        self._index = txn.cursor(self._tables[INDEX])

    def size(self, table: Table) -> int:
        return self._sizes[table]

    def get(self, table: Table, number: int) -> bytes | None:
        if not 0 <= number < self._sizes[table]:
            return None
        value = self._txn.get(_number(number), None, self._tables[table])
        if value is None:
            raise _lost(table, number)
        return value

    def lookup(self, key: bytes) -> list[int]:
        cursor, latest = self._index, self._commit
        first = cursor.get(key)
        if first is None:
            return []
        if cursor.count() == 1:
            number, commit = _unfile(first)
            return [number] if commit <= latest else []
        filings = map(_unfile, cursor.iternext_dup())
        return list({number: None for number, commit in filings if commit <= latest})

    def gather(self, keys: Iterable[bytes]) -> set[int]:
        cursor, latest = self._index, self._commit
        filings = (_unfile(filing) for _ in filter(cursor.set_key, keys) for filing in cursor.iternext_dup())
        return {number for number, commit in filings if commit <= latest}

    def last(self, key: bytes, below: int) -> int | None:
        cursor = self._index
        if not cursor.set_key(key):
            return None
        if cursor.set_range_dup(key, _filing(below, 0)):
            found = cursor.prev_dup()
        else:
            found = cursor.set_key(key) and cursor.last_dup()
        while found:
            number, commit = _unfile(cursor.value())
            if commit <= self._commit:
                return int(number)
            found = cursor.prev_dup()
        return None

    def has(self, keys: Iterable[bytes], number: int) -> bool:
        if not 0 <= number < 1 << 32:
            return False
        seek, value = self._index.set_range_dup, self._index.value
        earliest, latest = _filing(number, 0), _filing(number, self._commit)
        for key in keys:  # noqa: SIM110 (all() takes a third longer)
            if not (seek(key, earliest) and value() <= latest):
                return False
        return True

    def most_pairs(self) -> int:
        # LMDB's own count, which the page check confirms. It includes whatever was filed later.
        return self._txn.stat(self._tables[INDEX])["entries"]

    def scan(self, table: Table) -> Iterator[tuple[int, bytes]]:
        start, end = 0, self._sizes[table]
        while start < end:
            values = self._rows(table, start, end)
            yield from enumerate(values, start)
            start += len(values)

    def _rows(self, table: Table, start: int, end: int) -> list[bytes]:
        cursor = self._txn.cursor(self._tables[table])
        values, room = [], _BATCH_BYTES
        if cursor.set_key(_number(start)):
            for number, (key, value) in zip(range(start, end), cursor, strict=False):
                if key != _number(number):
                    break
                values.append(value)
                if (room := room - len(value) - 64) < 0:
                    break
        if not values:
            raise _lost(table, start)
        return values

    def index(self, prefix: bytes = b"") -> Iterator[tuple[bytes, int]]:
        last, latest, shown = None, self._commit, None
        while batch := self._filings(prefix, last):
            for key, (number, commit) in batch:
                if not key.startswith(prefix):
                    return
                if commit <= latest and (pair := (key, number)) != shown:
                    yield (shown := pair)
            if last and batch[-1] <= last:
                raise DamagedLedger("The ledger's index is out of order. Restore it from a copy.")
            last = batch[-1]

    def _filings(self, prefix: bytes, after: Filing | None) -> list[Filing]:
        cursor = self._txn.cursor(self._tables[INDEX])
        if after and not cursor.set_key_dup(after[0], _filing(*after[1])):
            raise DamagedLedger("The ledger's index has lost an entry. Restore it from a copy.")
        found = cursor.next() if after else cursor.set_range(prefix)
        batch = islice(cursor, _BATCH_PAIRS if after else 16) if found else ()  # most prefixes have few
        return [(key, _unfile(filing)) for key, filing in batch]


def _locked(read: Read) -> Read:
    """A snapshot's version of a read: under the lock, and in a new LMDB transaction if the last was ended."""

    def locked(self: "LmdbSnapshot", *arguments: object) -> object:
        with LOCK:
            try:
                if self._txn not in self._env.readers:
                    self._resume()
                return read(self, *arguments)
            except (lmdb.Error, OSError, struct.error) as error:
                raise explain(error, self._env.folder) from error

    return cast(Read, locked)


class LmdbSnapshot(_View):
    def __init__(self, env: Environment) -> None:
        super().__init__(env, *env.begin(write=False))
        self._open = True

    def __enter__(self) -> "LmdbSnapshot":
        return self

    def __exit__(self, *_: object) -> None:
        with LOCK:
            self._open = False
            self._env.end_read(self._txn)

    def _resume(self) -> None:
        if not self._open:
            raise StoreError("This read of the ledger has ended. Start a new one.")
        self._bind(self._env.begin(write=False)[0])

    get = _locked(_View.get)
    lookup = _locked(_View.lookup)
    gather = _locked(_View.gather)
    last = _locked(_View.last)
    has = _locked(_View.has)
    most_pairs = _locked(_View.most_pairs)
    _rows = _locked(_View._rows)
    _filings = _locked(_View._filings)


class LmdbTransaction(_View):
    """Lives inside `LmdbStore.write`, which holds the lock and explains LMDB's errors."""

    def __init__(self, env: Environment, txn: LmdbHandle, base: State) -> None:
        super().__init__(env, txn, State(base.commit + 1, dict(base.sizes)))
        self._ends = {table: txn.cursor(self._tables[table]) for table in base.sizes}
        self._base, self._filed = base, False

    def push(self, table: Table, value: bytes) -> int:
        number = self._sizes[table]
        if not self._ends[table].put(_number(number), value, True, True, True):  # append
            raise DamagedLedger(f"The ledger's {table} table has rows past its end. Restore it from a copy.")
        self._sizes[table] = number + 1
        return number

    def file(self, keys: Iterable[bytes], number: int) -> None:
        # A pair filed again by a later commit is stored twice and read once, which saves a search here.
        filing, put = _filing(number, self._commit), self._index.put
        for key in keys:
            put(key, filing)
        self._filed = True

    def commit(self) -> None:
        if self._filed or self._sizes != self._base.sizes:
            self._env.commit(self._txn, State(self._commit, self._sizes))


def _lost(table: Table, number: int) -> DamagedLedger:
    return DamagedLedger(f"Row {number} of the ledger's {table} table is lost. Restore it from a copy.")
