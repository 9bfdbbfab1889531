"""A target, or any attempt, with its prompt, its receipt and the attempts beside it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from counterfoil.ledger import keys
from counterfoil.ledger.graph import tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.queries import OUTCOMES, model_name, outcome_of, receipt_of, unjudged
from counterfoil.ledger.records import Admission, Candidate, Case, Protocol, Receipt, TargetSet
from counterfoil.ledger.slots import Series, receipts_for
from counterfoil.ledger.views.blocks import (
    Absent,
    Badge,
    Block,
    Cell,
    Code,
    Facts,
    Note,
    Quote,
    Section,
    Table,
    clipped,
    counted,
)
from counterfoil.ledger.views.words import Reader, named

Tried = tuple[Candidate, Receipt | None]
PROTECTED = "The verifier's reasons can quote a case's protected part. Ask with protected=True, or --protected."


def outcome(tried: Tried) -> str:
    candidate, receipt = tried
    return receipt.outcome if receipt else unjudged(candidate)


def in_words(outcomes: Counter[str]) -> str:
    return ", ".join(f"{outcomes[one]:,} {one}" for one in OUTCOMES if outcomes[one])


def judged(history: History, protocol: Protocol, case: str, candidate: Candidate) -> Tried:
    """With the receipt of this protocol's verifier, and of no other."""
    receipts = receipts_for(history, candidate.id, case, protocol.contract, protocol.verifier)
    return candidate, receipts[-1] if receipts else None


def attempts_table(reader: Reader, tried: Sequence[Tried], total: int) -> Iterator[Block]:
    several = len({candidate.model for candidate, _ in tried}) > 1
    rows: list[list[Cell]] = [
        [
            candidate.attempt,
            model_name(reader.history, candidate.model) if several else "",
            Badge.of(outcome((candidate, receipt))),
            reader.cell(candidate, "response"),
            clipped(receipt.label, 80) if receipt else "",
            reader.cell(receipt, "evidence") if receipt else reader.cell(candidate, "failure"),
            Code(receipt.id[:12]) if receipt else "",
        ]
        for candidate, receipt in tried
    ]
    yield Table.of(["attempt", "model", "outcome", "response", "label", "reason", "receipt"], rows, total)
    if any(Absent("protected") in row for row in rows):
        yield Note(PROTECTED)


def case_attempts(reader: Reader, case: Case) -> Iterator[Block]:
    history = reader.history
    if filed := history.filed(keys.edge(history.position(case.id), "candidate", derives=True)):
        tried = [(one, receipt_of(history, one)) for one in history.load(Candidate, filed[:50])]
        yield Section("Attempts", list(attempts_table(reader, tried, len(filed))), [counted(len(filed), "request")])


def receipt_section(reader: Reader, receipt: Receipt) -> Section:
    history = reader.history
    facts: list[tuple[str, Cell]] = [
        (field, named(history[getattr(receipt, field)])) for field in ("verifier", "contract")
    ]
    facts += [("label", receipt.label)] if receipt.label else []
    facts += [("parsed output", reader.cell(receipt, "output"))] if receipt.output else []
    facts += [("reason", reader.cell(receipt, "evidence"))] if receipt.evidence else []
    return Section("Receipt", [Facts(facts)], [Badge.of(receipt.outcome), Code(receipt.id[:12])])


def _others(history: History, admission: Admission) -> list[Tried]:
    """Every other request in the same series, as the admitting protocol's verifier judged it."""
    protocol = history.get(Protocol, admission.protocol)
    series = Series.of_candidate(history, history.get(Candidate, admission.candidate))
    made = history.load(Candidate, history.filed(keys.series(series.id)))
    others = sorted((one for one in made if one.id != admission.candidate), key=lambda one: (one.attempt, one.retry))
    return [judged(history, protocol, admission.case, one) for one in others]


def target_blocks(reader: Reader, admission: Admission, others: Sequence[Tried] | None = None) -> Iterator[Block]:
    """Given `others`, it is one of a list of targets, and briefer."""
    history, brief = reader.history, others is not None
    candidate = history.get(Candidate, admission.candidate)
    others = _others(history, admission) if others is None else others
    yield from reader.prompt(candidate, 2 if brief else 20)
    for field in ("feedback", "reasoning"):
        if getattr(candidate, field):
            yield Quote(field, reader.text(candidate, field))
    source = f"attempt {candidate.attempt} of {clipped(model_name(history, candidate.model), 80)}"
    declared = ", imported, so its source is only declared" if candidate.imported else ""
    yield Quote(f"{admission.use}: {source}{declared}", reader.text(admission, "output"))
    yield receipt_section(reader, history.get(Receipt, admission.receipt))
    if others:
        table = attempts_table(reader, others[: 8 if brief else 50], len(others))
        yield Section("Other attempts", list(table), [in_words(Counter(map(outcome, others)))])


def target_list(reader: Reader, targets: TargetSet, limit: int) -> Section:
    """The first admissions, each folded to one line."""
    history, folded = reader.history, list[Block]()
    for admission in (history.get(Admission, one) for one in targets.admissions[:limit]):
        others = _others(history, admission)
        missed = sum(outcome(one) != "accepted" for one in others)
        aside: list[Cell] = [Badge.of(outcome_of(history, admission))]
        aside += [] if admission.use == "target" else [Badge(admission.use, "warn")]
        aside += [Badge.of("tainted")] if tainted_by(history, [admission.id]) else []
        aside += [f"{missed:,} of {counted(len(others) + 1, 'attempt')} missed"] if others else []
        aside.append(reader.asked(history.get(Case, admission.case)))
        blocks = list(target_blocks(reader._replace(limit=1500), admission, others))
        folded.append(Section(admission.id[:12], blocks, aside, "line"))
    if more := len(targets.admissions) - len(folded):
        folded.append(Note(f"and {more:,} more, which ledger.find('admission') lists"))
    return Section("Targets", folded, [named(targets)])
