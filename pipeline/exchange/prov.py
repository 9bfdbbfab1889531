"""A ledger as W3C PROV-JSON. It holds records' ids and settings, and none of the texts that they cite."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import count
from os import PathLike
from typing import Any

import msgspec

from counterfoil.ledger import Adapter, Candidate, Ledger, Model, Receipt, Record, Revocation, Verifier
from counterfoil.ledger.canonical import encode
from counterfoil.ledger.citations import TEXT, citations, citing_fields
from counterfoil.ledger.graph import ancestors, revocations, tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.views.blocks import counted
from counterfoil.pipeline.exchange.output import Exported, write_export

_PAGE = 200
_PREFIXES = {"cf": "urn:counterfoil:term:", "record": "urn:counterfoil:record:", "making": "urn:counterfoil:making:"}


def _term(name: str) -> dict[str, str]:
    return {"$": name, "type": "xsd:QName"}


@cache
def _relations(kind: type[Record]) -> set[str]:
    """The fields that are only ids of other records."""
    return {name for name, mark in citing_fields(kind) if mark is not TEXT and not isinstance(mark, type)}


def _attributes(record: Record) -> dict[str, Any]:
    relations = _relations(record.__class__)
    return {
        f"cf:{name}": encode(value).decode() if isinstance(value, dict | list) else value
        for name, value in msgspec.json.decode(encode(record)).items()
        if name not in relations and name != "kind" and value not in (None, "", [])
    }


def _making(record: Record) -> tuple[str, str | None] | None:
    """The activity that made a record, and its agent."""
    if isinstance(record, Candidate):
        return "sampling", record.model
    if isinstance(record, Receipt):
        return "verification", record.verifier
    return ("training", None) if isinstance(record, Adapter) else None


class _Document:
    def __init__(self) -> None:
        self.parts: dict[str, dict[str, Any]] = defaultdict(dict, prefix=_PREFIXES)
        self.held: set[str] = set()
        """Records are added in the log's order, so each comes after all that it cites."""
        self._packed: dict[str, list[bytes]] = defaultdict(list)
        self._made: dict[str, Iterator[int]] = defaultdict(count)

    def pack(self) -> None:
        """Turn what was added into JSON, which takes a fraction of the memory."""
        for name, entries in self.parts.items():
            self._packed[name] += [b", ", json.dumps(entries)[1:-1].encode()]
        self.parts.clear()

    def chunks(self) -> Iterator[bytes]:
        self.pack()
        for place, (name, packed) in enumerate(self._packed.items()):
            yield from (b", " if place else b"{", b'"%s": {' % name.encode(), *packed[1:], b"}")
        yield b"}\n"

    def relate(self, relation: str, field: str | None = None, **ends: str) -> None:
        entry = self.parts[relation][f"_:{relation}{next(self._made[relation])}"] = {}
        for end, value in ends.items():
            entry[f"prov:{end}"] = value
        if field:
            entry["cf:field"] = field

    def add(self, history: History, record: Record) -> None:
        self.held.add(record.id)
        name, activity = f"record:{record.id}", f"making:{record.id}"
        described = {"prov:type": _term(f"cf:{record.kind}"), "prov:label": format(record), **_attributes(record)}
        if isinstance(record, Revocation):
            self.parts["activity"][name] = described
            self.relate("wasInvalidatedBy", entity=f"record:{record.subject}", activity=name)
            return
        if revocation := tainted_by(history, [record.id]):
            described["cf:tainted_by"] = _term(f"record:{revocation.id}")
        self.parts["entity"][name] = described
        if isinstance(record, Model | Adapter | Verifier):
            person = isinstance(record, Model) and record.nature == "human"
            self.parts["agent"][name] = {"prov:type": _term("prov:Person" if person else "prov:SoftwareAgent")}
        kind, agent = _making(record) or (None, None)
        if kind:
            self.parts["activity"][activity] = {"prov:type": _term(f"cf:{kind}")}
            self.relate("wasGeneratedBy", entity=name, activity=activity)
        if agent:
            self.relate("wasAssociatedWith", activity=activity, agent=f"record:{agent}")
        for field, mark, cited in citations(record):
            if mark.derives:
                self.relate("wasDerivedFrom", field, generatedEntity=name, usedEntity=f"record:{cited}")
                if kind and cited != agent:
                    self.relate("used", activity=activity, entity=f"record:{cited}")
            elif mark is not TEXT and cited in self.held:
                self.relate("wasInfluencedBy", field, influencee=name, influencer=f"record:{cited}")


def _ancestry(history: History, adapter: Adapter) -> list[int]:
    """What the adapter derives from, the protocols of those records, and the revocations that reach any of them."""
    records = {one.id: one for one in (*ancestors(history, adapter), adapter)}
    protocols = {cited for one in records.values() for field, _, cited in citations(one) if field == "protocol"}
    for protocol in map(history.__getitem__, protocols):
        records |= {one.id: one for one in (*ancestors(history, protocol), protocol)}
    causes = {tainted_by(history, [one]) for one in records}
    for revocation in revocations(history):
        if revocation in causes or revocation.subject in records:
            subject = history[revocation.subject]
            records |= {one.id: one for one in (*ancestors(history, subject), subject, revocation)}
    return sorted(map(history.position, records))


def export_prov(ledger: Ledger, out: str | PathLike[str], *, adapter: Adapter | str | None = None) -> Exported:
    """Write every record, or one adapter's ancestry, as a PROV-JSON document."""
    subject = None if adapter is None else ledger.get(Adapter, adapter)
    document = _Document()
    with ledger.history() as history:
        positions = _ancestry(history, subject) if subject else history.held
        for record in map(history.at, positions):
            document.add(history, record)
            if len(document.held) % _PAGE == 0:
                document.pack()
    summary = counted(len(positions), "record") + (f", the ancestry of {subject}." if subject else ".")
    return Exported(write_export(ledger, out, document.chunks()), subject, (summary,))
