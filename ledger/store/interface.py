"""What the ledger needs from storage: three numbered tables and one index. Nothing is ever removed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Literal, Protocol, TypeVar

Table = Literal["log", "texts", "tree"]
T = TypeVar("T")


class Snapshot(Protocol):
    """One consistent state of the store."""

    def size(self, table: Table) -> int:
        """One more than the highest number in use, and 0 for an empty table."""

    def get(self, table: Table, number: int) -> bytes | None: ...

    def scan(self, table: Table) -> Iterator[tuple[int, bytes]]:
        """Every row, by rising number."""

    def lookup(self, key: bytes) -> list[int]:
        """The numbers filed under `key`, rising."""

    def gather(self, keys: Iterable[bytes]) -> set[int]:
        """The numbers filed under any of these keys."""

    def last(self, key: bytes, below: int) -> int | None:
        """The highest number under `key` that is less than `below`, found without reading the rest."""

    def has(self, keys: Iterable[bytes], number: int) -> bool:
        """Whether `number` is filed under each key."""

    def most_pairs(self) -> int:
        """A bound on the size of the index, found without reading it."""

    def index(self, prefix: bytes = b"") -> Iterator[tuple[bytes, int]]:
        """Every pair whose key starts with `prefix`, in order."""


class Transaction(Snapshot, Protocol):
    """A snapshot that can grow, and that sees its own writes."""

    def push(self, table: Table, value: bytes) -> int:
        """Add a row at the end and return its number."""

    def file(self, keys: Iterable[bytes], number: int) -> None:
        """File `number` under each key. A pair that is already there is left alone."""


class Store(Protocol):
    def read(self) -> AbstractContextManager[Snapshot]: ...

    def write(self, change: Callable[[Transaction], T]) -> T:
        """Apply `change` durably, whole or not at all. It may be called more than once."""

    def damage(self) -> list[str]:
        """Faults in the container itself, as sentences."""

    def close(self) -> None: ...
