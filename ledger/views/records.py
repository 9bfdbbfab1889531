"""One record, with the text that it cites and what bears on it."""

from collections.abc import Iterator

import msgspec

from counterfoil.ledger.citations import TEXT, Cites, citing_fields
from counterfoil.ledger.gates import harvest_decision, protocol_of
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.lineage import Lineage
from counterfoil.ledger.queries import receipt_of
from counterfoil.ledger.records import (
    Adapter,
    Admission,
    Candidate,
    Case,
    Choice,
    Partition,
    Protocol,
    Receipt,
    Record,
    Report,
    TargetSet,
)
from counterfoil.ledger.views import answers
from counterfoil.ledger.views.attempts import PROTECTED, case_attempts, receipt_section, target_blocks, target_list
from counterfoil.ledger.views.blocks import (
    Absent,
    Answers,
    Badge,
    Block,
    Cell,
    Code,
    Facts,
    Note,
    Quote,
    Section,
    clipped,
)
from counterfoil.ledger.views.display import View, home_of
from counterfoil.ledger.views.harvests import harvest_section, yields
from counterfoil.ledger.views.listing import listing
from counterfoil.ledger.views.overview import NOT_AUDITED, study_section
from counterfoil.ledger.views.relatives import lineage_blocks
from counterfoil.ledger.views.results import decision_badge, report_blocks
from counterfoil.ledger.views.studies import sealed_reports
from counterfoil.ledger.views.words import Reader, gist, named, spelled

_LISTED, _TARGETS = 8, 12
_HOMELESS = Note(
    "No open ledger holds this record, so its text, and any gate or revocation on it, cannot be shown.", "warn"
)


def _facts(history: History | None, record: Record) -> Facts:
    """Every field but the texts, unless there is no ledger to read those from."""
    marks, rows = dict(citing_fields(type(record))), list[tuple[str, Cell]]()
    for field, value in msgspec.structs.asdict(record).items():
        mark = marks.get(field)
        if value in (None, msgspec.UNSET, (), "") or field in ("v", "tallies", "strata") or (history and mark is TEXT):
            continue
        items = value if isinstance(value, tuple) else (value,)
        for place, item in enumerate(items[:_LISTED]):
            cited = history and isinstance(mark, Cites) and named(history[item])
            rows.append(("" if place else field, cited or Code(clipped(spelled(item), 4000))))
        rows += [("", Absent(f"and {len(items) - _LISTED:,} more"))] if items[_LISTED:] else []
    return Facts(rows)


def _texts(reader: Reader, record: Record) -> Iterator[Block]:
    if isinstance(record, Case | Candidate | Choice):
        yield from reader.prompt(record)
    for field, mark in citing_fields(type(record)):
        if mark is TEXT and field != "prompt" and getattr(record, field):
            yield Quote(field, reader.text(record, field))


def _evaluations(history: History, adapter: Adapter) -> Iterator[Block]:
    for report, arms in list(sealed_reports(history, adapter))[:_LISTED]:
        answer = answers.claim(history, report)
        aside: list[Cell] = [f"as {', '.join(arms)}", Badge(answer.headline, answer.tone)]
        yield Section(named(report), list(_report(history, report)), aside, "line")


def _report(history: History, report: Report) -> Iterator[Block]:
    if report.role == "sealed":
        yield Answers([answers.sealed(history, protocol_of(history, report), report), answers.claim(history, report)])
    yield from report_blocks(history, report)


def _story(reader: Reader, record: Record) -> Iterator[Block]:
    history = reader.history
    match record:
        case Admission():
            yield from target_blocks(reader, record)
        case Protocol():
            study = study_section(history, record)
            yield from (NOT_AUDITED, Note(study.title), *study.blocks)
        case Report():
            yield from _report(history, record)
        case Adapter():
            targets = history.get(TargetSet, record.targets)
            yield from lineage_blocks(Lineage(history, record))
            yield from _evaluations(history, record)
            yield target_list(reader, targets, _TARGETS)
            yield from (Section("Training log", [quote], fold="closed") for quote in _texts(reader, record))
        case TargetSet():
            protocol = protocol_of(history, record)
            yield Facts([("harvest gate", decision_badge(history, harvest_decision(history, record.id)))])
            yield harvest_section(history, protocol, yields(history, protocol))
            yield target_list(reader, record, _TARGETS)
        case Partition():
            yield listing(reader, [history[one] for one in record.cases[:_TARGETS]], len(record.cases))
        case Receipt():
            candidate = history.get(Candidate, record.candidate)
            yield from (*reader.prompt(candidate), Quote("response", reader.text(candidate, "response")))
            yield from _texts(reader, record)
            yield from [Note(PROTECTED)] if reader.text(record, "evidence") == Absent("protected") else []
        case Candidate():
            yield from _texts(reader, record)
            yield from [receipt_section(reader, receipt)] if (receipt := receipt_of(history, record)) else []
        case Case():
            yield from (*_texts(reader, record), *case_attempts(reader, record))
        case _:
            yield from _texts(reader, record)


def record_view(history: History | None, record: Record, protected: bool = False) -> View:
    title, aside = format(record), [Badge.of(record.outcome) if isinstance(record, Receipt) else gist(record)]
    if history is None:
        own = report_blocks(None, record) if isinstance(record, Report) else [_facts(None, record)]
        return View(title, [*own, _HOMELESS], aside)
    blocks = list(_story(Reader(history, protected), record))
    facts = Facts([("id", Code(record.id)), *_facts(history, record).rows])
    blocks.append(Section("Record", [facts]) if blocks else facts)
    if revocation := tainted_by(history, [record.id]):
        blocks.insert(0, Note(f"Tainted, since {answers.revoked(history, revocation)}", "bad"))
    return View(title, blocks, aside)


def view_at_home(record: Record) -> View:
    with home_of(record) as history:
        return record_view(history, record)
