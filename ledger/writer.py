"""Appending inside one write transaction: check the rules, chain the record, index it."""

from collections.abc import Iterable

from counterfoil.ledger import codec, keys
from counterfoil.ledger.canonical import text_id
from counterfoil.ledger.citations import TEXT
from counterfoil.ledger.errors import RuleViolation
from counterfoil.ledger.history import Cache, History, head_of
from counterfoil.ledger.records import Candidate, Case, Record
from counterfoil.ledger.rules import RULES, Violation, violations
from counterfoil.ledger.slots import Series
from counterfoil.ledger.store.interface import Transaction


def index_keys(history: History, record: Record) -> set[bytes]:
    """Every key under which a record is filed. All that it cites must be in `history`."""
    kind = record.kind
    filed = {keys.record(record.id), keys.kind(kind)}
    for _, mark, cited, position in history.once(History.cited, record):
        if mark is not TEXT:
            filed.add(keys.edge(history.position(cited) if position is None else position, kind, mark.derives))
    if isinstance(record, Candidate):
        series = Series.of_candidate(history, record).id
        filed |= {keys.series(series), keys.slot(series, record.attempt)}
    elif isinstance(record, Case):
        filed.update(map(keys.fingerprint, record.fingerprints))
    return filed


def refusal(subject: str, found: list[Violation]) -> RuleViolation:
    message = "\n".join(f"  {violation}" for violation in found)
    return RuleViolation(f"refused {subject}:\n{message}", tuple(dict.fromkeys(v.rule.name for v in found)))


def refusal_under(subject: str, messages: dict[str, str]) -> RuleViolation:
    """For what is refused before it can even be made a record. Messages are given by rule name."""
    return refusal(subject, [Violation(rule, messages[rule.name]) for rule in RULES if rule.name in messages])


def enforce(history: History, record: Record) -> None:
    if found := violations(history, record):
        raise refusal(f"this {record.kind}", found)


class Writer:
    def __init__(self, transaction: Transaction, cache: Cache) -> None:
        self.transaction = transaction
        self.history = History(transaction, cache)
        self._head = head_of(transaction)

    def put_texts(self, texts: Iterable[str]) -> None:
        for text in texts:
            wanted = text_id(text)
            if self.history.find_text(wanted) is None:
                number = self.transaction.push("texts", codec.pack_text(text))
                self.transaction.file((keys.text(wanted),), number)
                self.history.cache.keep_text(number, wanted, text)

    def put(self, record: Record, body: bytes) -> None:
        """Append a record unless it is there already: an id names one record, wherever it was made."""
        history = self.history
        if history.find(record.id) is not None:
            return
        enforce(history, record)
        self._head = codec.link(self._head, record.id)
        position = self.transaction.push("log", self._head + body)
        self.transaction.file(index_keys(history, record), position)
        history.cache.keep(position, record)
        history.size = position + 1
