"""Walking derives-from citations: backwards for ancestry, forwards for taint."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from counterfoil.ledger import keys
from counterfoil.ledger.cases import lookalikes
from counterfoil.ledger.citations import citations, marks
from counterfoil.ledger.history import History
from counterfoil.ledger.records import KINDS, Admission, Candidate, Case, Receipt, Record, Revocation

_ORDER = list(KINDS)


@cache
def _heir_kinds(kind: str) -> list[str]:
    """The kinds that can derive from this one."""
    return [name for name, cls in KINDS.items() if any(m.derives and kind in m.kinds for m in marks(cls))]


def heirs(history: History, positions: Iterable[int], kind: str) -> set[int]:
    """The positions of the records of one kind that derive directly from any of these."""
    return history.gather([keys.edge(position, kind, True) for position in positions])


def parents(record: Record) -> list[str]:
    return [cited for _, mark, cited in citations(record) if mark.derives]


def ancestors(history: History, record: Record) -> list[Record]:
    """Everything that `record` derives from, in log order."""
    found: dict[int, Record] = {}
    seen: set[str] = set()
    pending = [record]
    while pending:
        for parent in parents(pending.pop()):
            if parent not in seen:
                seen.add(parent)
                position = history.position(parent)
                found[position] = history.at(position)
                pending.append(found[position])
    return [found[position] for position in sorted(found)]


def _answer(history: History, record: Record) -> set[tuple[str, str]]:
    """A candidate's or an admission's answer to its prompt, as it was written and as it was parsed."""
    if isinstance(record, Admission):
        candidate, receipts = history.get(Candidate, record.candidate), [history.get(Receipt, record.receipt)]
    elif isinstance(record, Candidate):
        candidate, receipts = record, list(history.citing(record.id, Receipt))
    else:
        return set()
    return {(candidate.prompt, text) for text in (candidate.response, *(one.output for one in receipts)) if text}


def _twins(history: History, record: Record) -> list[Admission]:
    """The other admissions of the same answer to the same prompt, under any selector or protocol."""
    if not isinstance(record, (Admission, Candidate)):
        return []
    answer, cases = _answer(history, record), lookalikes(history, history.get(Case, record.case))
    admitted = (one for case in cases for one in history.citing(case.id, Admission) if one != record)
    return [one for one in admitted if not answer.isdisjoint(_answer(history, one))]


def descendants(history: History, records: Iterable[Record]) -> dict[int, str]:
    """The position and kind of everything that derives from any of `records`, or that admits the same answer."""
    records = list(records)
    found = {history.position(twin.id): twin.kind for record in records for twin in _twins(history, record)}
    pending: dict[str, set[int]] = defaultdict(set)
    for position, kind in [*found.items(), *((history.position(record.id), record.kind) for record in records)]:
        pending[kind].add(position)
    while pending:
        kind = min(pending, key=_ORDER.index)  # most records derive from earlier kinds, so each kind comes up once
        positions = pending.pop(kind)
        for heir in _heir_kinds(kind):
            if children := heirs(history, positions, heir).difference(found):
                found.update(dict.fromkeys(children, heir))
                pending[heir] |= children
    return found


def revocations(history: History) -> tuple[Revocation, ...]:
    return tuple(history.all(Revocation))


def taint(history: History) -> dict[int, Revocation]:
    """The position of every revoked record and of all that derives from one, with the earliest cause."""
    latest = history.latest(Revocation)
    if latest is None:
        return {}

    def spread() -> dict[int, Revocation]:
        causes: dict[int, Revocation] = {}
        for revocation in reversed(revocations(history)):
            subject = history[revocation.subject]
            causes |= dict.fromkeys([history.position(subject.id), *descendants(history, [subject])], revocation)
        return causes

    # Nothing new may derive from a revoked record, so taint grows only with the next revocation.
    return history.memo(("taint", latest), spread)


def tainted_by(history: History, record_ids: Iterable[str]) -> Revocation | None:
    causes = taint(history)
    if not causes:
        return None
    return next(filter(None, (causes.get(history.position(one)) for one in record_ids)), None)


def recalled(history: History, admission: Admission) -> bool:
    """Whether this answer to this prompt was revoked as a target, so that it may never be admitted again."""
    latest = history.latest(Revocation)

    def banned() -> set[tuple[str, str]]:
        return {answer for one in revocations(history) for answer in _answer(history, history[one.subject])}

    return latest is not None and not history.memo(("recalled", latest), banned).isdisjoint(_answer(history, admission))
