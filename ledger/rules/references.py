"""Rule 1: every id and every name that a record cites exists, earlier, and is of the right kind."""

from collections import Counter
from collections.abc import Iterable, Iterator

from counterfoil.ledger.cases import partitions_of
from counterfoil.ledger.citations import TEXT
from counterfoil.ledger.gates import HARVEST
from counterfoil.ledger.history import History
from counterfoil.ledger.records import Admission, Choice, Opening, Partition, Protocol, Record, TargetSet

UNDECLARED_ARMS = ("base", "adapter")


def cites_backwards(history: History, record: Record) -> Iterator[str]:
    for field, mark, cited, position in history.once(History.cited, record):
        if mark is TEXT:
            if not history.has_text(cited):
                yield f"`{field}` cites a text that is not on record; pass it in `texts`"
                return
        elif position is None:
            yield f"`{field}` cites {cited[:64]!r}, but no earlier {' or '.join(mark.kinds)} has that id"
            return
        elif (found := history.at(position)).kind not in mark.kinds:
            yield f"`{field}` cites {found}, where a record of kind {' or '.join(mark.kinds)} belongs"
            return
    if isinstance(record, Protocol):
        yield from _partition_roles(history, record)
        yield from _protocol_names(record)
    elif isinstance(record, (Admission, Choice, TargetSet)):
        selectors = history.get(Protocol, record.protocol).selectors
        yield from _known("selector", [record.selector], [selector.name for selector in selectors])
    elif isinstance(record, Opening):
        yield from _unique("arm", (arm.name for arm in record.arms))
        if getattr(history.get(Protocol, record.protocol), record.role) != record.partition:
            yield f"the partition is not the protocol's {record.role} partition"


def _unique(what: str, names: Iterable[str]) -> Iterator[str]:
    return (f"{count} {what}s are named {name!r}" for name, count in Counter(names).items() if count > 1)


def _known(what: str, used: Iterable[str], declared: Iterable[str]) -> Iterator[str]:
    names = list(declared)
    for name in sorted(set(used).difference(names)):
        yield f"the protocol declares no {what} named {name!r}, only {names}"


def _partition_roles(history: History, protocol: Protocol) -> Iterator[str]:
    for role, partition in partitions_of(protocol):
        if (found := history.get(Partition, partition)).role != role:
            yield f"`{role}` cites {found}, whose role is {found.role}"


def _protocol_names(protocol: Protocol) -> Iterator[str]:
    sources = [source.name for source in protocol.sources]
    selectors = [selector.name for selector in protocol.selectors]
    arms = [arm.name for arm in protocol.arms]
    compared = [name for gate in protocol.gates for one in gate.any_of for name in (one.treatment, one.baseline)]
    compared += [name for replication in protocol.replications for pair in replication.pairs for name in pair]
    yield from _unique("source", sources)
    yield from _unique("selector", selectors)
    yield from _unique("arm", arms)
    yield from _unique("gate", [HARVEST, *(g.name for g in protocol.gates), *(r.name for r in protocol.replications)])
    yield from _known("source", (name for selector in protocol.selectors for name in selector.sources), sources)
    yield from _known("selector", (arm.training.selector for arm in protocol.arms if arm.training), selectors)
    yield from _known("arm", compared, arms or UNDECLARED_ARMS)
    for selector in protocol.selectors:
        yield from _unique(f"{selector.name!r} source", selector.sources)
        if selector.method != "verifier" and (selector.keep > 1 or selector.negatives):
            yield f"the control selector {selector.name!r} takes one candidate a case; leave `keep` and `negatives` out"
    for arm in protocol.arms:
        if arm.model and arm.training:
            yield f"arm {arm.name!r} names both a model and a training; keep one"
