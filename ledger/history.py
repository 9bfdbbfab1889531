"""The log as a rule sees it: every record before one position, each rehashed as it is read."""

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from counterfoil.ledger import codec, keys
from counterfoil.ledger.canonical import digest, text_id
from counterfoil.ledger.citations import TEXT, Cites, citations
from counterfoil.ledger.errors import DamagedLedger, InvalidInput, UnknownRecord
from counterfoil.ledger.records import Record
from counterfoil.ledger.store.interface import Snapshot

R = TypeVar("R", bound=Record)
T = TypeVar("T")
_PREFIX = re.compile(r"[0-9a-f]{4,63}")
_TEXT_ROOM, _TEXT_OVERHEAD = 2**24, 200  # in characters
_DERIVED, _ABSENT = 16, object()


class Cache:
    """Records and texts that were hashed, and values derived from them. A committed row never changes."""

    def __init__(
        self, withheld: frozenset[str] = frozenset(), limit: float = 50_000, excerpt: Sequence[int] | None = None
    ) -> None:
        self.withheld = withheld
        self.excerpt = excerpt
        """The positions that a bundle of one ancestry holds. None for a whole log."""
        self.limit = limit
        self.records: dict[int, Record] = {}
        self.positions: dict[str, int] = {}
        self.texts: dict[str, tuple[int, str]] = {}
        """By id: the row's number, and the text."""
        self._text_room = _TEXT_ROOM
        self.derived: dict[Hashable, dict[Hashable, Any]] = {}
        """By the first part of their keys, so that one sort cannot crowd out another. Stalest first."""

    def emptied(self) -> "Cache":
        return Cache(self.withheld, self.limit, self.excerpt)

    def keep(self, position: int, record: Record) -> None:
        if len(self.records) >= self.limit:
            self.records, self.positions = {}, {}
        self.records[position] = record
        self.positions[record.id] = position

    def keep_text(self, number: int, text_id: str, text: str) -> None:
        if self._text_room < 0:
            self.texts, self._text_room = {}, _TEXT_ROOM
        self._text_room -= len(text) + _TEXT_OVERHEAD
        self.texts[text_id] = number, text


def head_of(snapshot: Snapshot) -> bytes:
    """The last link, checked against the one before it, so that damage is neither shown nor built on."""
    size = snapshot.size("log")
    if not size:
        return codec.GENESIS
    previous = (snapshot.get("log", size - 2) or b"")[: codec.LINK_BYTES] if size > 1 else codec.GENESIS
    last = snapshot.get("log", size - 1) or b""
    head = codec.link(previous, digest(last[codec.LINK_BYTES :]))
    if not last.startswith(head):
        raise DamagedLedger(f"record {size - 1} does not match the hash chain: audit the ledger")
    return head


class History:
    def __init__(self, snapshot: Snapshot, cache: Cache, size: int | None = None) -> None:
        self.snapshot = snapshot
        self.cache = cache
        self.size = snapshot.size("log") if size is None else size
        self._answers: dict[object, tuple[Record, int, Any]] = {}

    def before(self, position: int) -> "History":
        return History(self.snapshot, self.cache, position)

    @property
    def held(self) -> Sequence[int]:
        """The positions of the records that are here: all of them, unless this is a bundle of one ancestry."""
        excerpt = self.cache.excerpt
        return range(self.size) if excerpt is None else excerpt[: bisect_left(excerpt, self.size)]

    @property
    def head(self) -> str:
        """The last link of the whole log's chain. Empty for an ancestry, whose gaps break the chain."""
        return head_of(self.snapshot).hex() if self.cache.excerpt is None else ""

    def at(self, position: int, filed_as: bytes = b"") -> Record:
        """The record at a position, whose id the index must bear out. `filed_as` is a key already seen to list it."""
        record = self.cache.records.get(position)
        if record is None:
            try:
                record = codec.decode((self.snapshot.get("log", position) or b"")[codec.LINK_BYTES :])
            except InvalidInput as error:
                raise DamagedLedger(f"record {position} cannot be read: {error}") from None
            key = keys.record(record.id)
            if key != filed_as and not self.snapshot.has((key,), position):
                raise DamagedLedger(f"record {position} does not match its id: audit the ledger")
            self.cache.keep(position, record)
        return record

    def find(self, record_id: str) -> int | None:
        """The position of a record, if it is in this history."""
        position = self.cache.positions.get(record_id)
        if position is not None:
            return position if position < self.size else None
        try:
            key = keys.record(record_id)
        except ValueError:
            return None
        for position in self.filed(key):
            if self.at(position, key).id == record_id:
                return position
        return None

    def position(self, record_id: str) -> int:
        position = self.find(record_id)
        if position is None:
            raise UnknownRecord(f"no record has the id {record_id!r}")
        return position

    def __getitem__(self, record_id: str) -> Record:
        return self.at(self.position(record_id))

    def get(self, kind: type[R], record_id: str) -> R:
        record = self.at(self.position(record_id))
        if not isinstance(record, kind):
            raise InvalidInput(f"{record} is not of kind {kind.kind}")
        return record

    def cited(self, record: Record) -> list[tuple[str, Cites, str, int | None]]:
        """Each citation of a record, with the position of the record that it names, if there is one."""
        find = self.find
        return [(field, mark, one, None if mark is TEXT else find(one)) for field, mark, one in citations(record)]

    def resolve(self, prefix: str) -> Record:
        """A record by its id, or by the first four or more digits of it."""
        if not _PREFIX.fullmatch(prefix):
            return self[prefix]
        filed = self.snapshot.index(keys.record(prefix[: len(prefix) // 2 * 2]))
        found = [self.at(position) for _, position in filed if position < self.size]
        matches = [record for record in found if record.id.startswith(prefix)]
        if len(matches) > 1:
            raise UnknownRecord(f"{prefix} is ambiguous: it begins {', '.join(map(format, matches[:5]))}")
        return matches[0] if matches else self[prefix]

    def filed(self, key: bytes) -> list[int]:
        positions = self.snapshot.lookup(key)
        if positions and positions[-1] >= self.size:
            return positions[: bisect_left(positions, self.size)]
        return positions

    def gather(self, filed: Iterable[bytes]) -> set[int]:
        """The positions under any of several keys."""
        return {position for position in self.snapshot.gather(list(filed)) if position < self.size}

    def latest(self, kind: type[Record]) -> int | None:
        """The position of the last record of one kind."""
        return self.snapshot.last(keys.kind(kind.kind), self.size)

    def spread(self, key: bytes, count: int) -> list[int]:
        """Up to `count` of the positions under a key, from its first to its last, without reading them all."""
        last = partial(self.snapshot.last, key)
        found: list[int] = []
        while len(found) <= count and (position := last(found[-1] if found else self.size)) is not None:
            found.append(position)
        if len(found) > count:
            first = bisect_left(range(self.size), True, key=lambda position: last(position + 1) is not None)
            del found[1:]
            while found[-1] > first:
                stride = -((first - found[-1]) // (count - len(found)))
                found.append(last(found[-1] - stride + 1) or first)
        return found[::-1]

    def load(self, kind: type[R], positions: list[int]) -> Iterator[R]:
        for position in positions:
            record = self.at(position)
            if not isinstance(record, kind):
                raise DamagedLedger(f"the index misfiles record {position}: audit the ledger")
            yield record

    def all(self, kind: type[R]) -> Iterator[R]:
        return self.load(kind, self.filed(keys.kind(kind.kind)))

    def citing(self, cited: str, kind: type[R], *, derives: bool = True) -> Iterator[R]:
        """The records of one kind that derive from `cited`, or that name it as context."""
        return self.load(kind, self.filed(keys.edge(self.position(cited), kind.kind, derives)))

    def find_text(self, wanted: str) -> str | None:
        if known := self.cache.texts.get(wanted):
            return known[1] if known[0] < self.snapshot.size("texts") else None
        try:
            key = keys.text(wanted)
        except ValueError:
            return None
        for number in self.snapshot.lookup(key):
            text = codec.unpack_text(self.snapshot.get("texts", number) or b"")
            found = text_id(text)
            if found == wanted:
                self.cache.keep_text(number, found, text)
                return text
            if keys.text(found) != key:
                raise DamagedLedger(f"text {wanted[:12]} does not match its hash: audit the ledger")
        return None

    def has_text(self, wanted: str) -> bool:
        return wanted in self.cache.withheld or self.find_text(wanted) is not None

    def text(self, wanted: str) -> str:
        text = self.find_text(wanted)
        if text is None:
            raise UnknownRecord(f"text {wanted[:12]} is not here; a bundle may have withheld it")
        return text

    def once(self, question: Callable[["History", R], T], record: R) -> T:
        """The answer about the record that is being checked, which several rules and the index may each need."""
        known = self._answers.get(question)
        if known is None or known[0] is not record or known[1] != self.size:
            known = self._answers[question] = record, self.size, question(self, record)
        answer: T = known[2]
        return answer

    def memo(self, key: tuple[Hashable, ...], compute: Callable[[], T]) -> T:
        """Remember a value that `key` determines: a name, then ids, and positions if later records matter."""
        derived = self.cache.derived.setdefault(key[0], {})
        value: T = derived.pop(key, _ABSENT)
        if value is _ABSENT:
            value = compute()
            for oldest in list(derived)[:-_DERIVED]:
                derived.pop(oldest, None)
        derived[key] = value
        return value
