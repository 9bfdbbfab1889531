"""The ten rules: pure checks of a record against what came before it.

Appending runs them inside the write transaction, and the audit runs the same code over the whole log.
Each yields a sentence for every way in which the record breaks it. Rules 2 to 10 may assume rule 1.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from counterfoil.ledger import records
from counterfoil.ledger.citations import marks
from counterfoil.ledger.history import History
from counterfoil.ledger.records import KINDS, Record
from counterfoil.ledger.rules import admission, attempts, contamination, counts, references, trust

RuleCheck = Callable[[History, Any], Iterator[str]]


class Rule(NamedTuple):
    number: int
    name: str
    checks: Mapping[type[Record], RuleCheck]


class Violation(NamedTuple):
    rule: Rule
    message: str

    def __str__(self) -> str:
        return f"rule {self.rule.number} ({self.rule.name}): {self.message}"


_CITING = [kind for kind in KINDS.values() if any(marks(kind))]
_DERIVED = [kind for kind in _CITING if any(mark.derives for mark in marks(kind))]


RULES = [
    Rule(1, "cites-backwards", dict.fromkeys(_CITING, references.cites_backwards)),
    Rule(
        2,
        "receipt-required",
        {records.Receipt: admission.receipt_fits, records.Admission: admission.has_receipt},
    ),
    Rule(
        3,
        "frozen-selector",
        {
            records.Candidate: attempts.fills_slot_once,
            records.Receipt: attempts.judged_once,
            records.Choice: admission.blinded_choice,
            records.Admission: admission.selected,
            records.TargetSet: admission.holds_the_selection,
        },
    ),
    Rule(
        4,
        "errors-settle-nothing",
        {records.Candidate: attempts.request_retried, records.Receipt: attempts.verifier_retried},
    ),
    Rule(5, "origin-derived", {records.Protocol: trust.sources_listed, records.Admission: trust.origin_listed}),
    Rule(6, "sealed-targets-only", {records.Adapter: trust.trained_on_sealed_set}),
    Rule(
        7,
        "disjoint-by-content",
        {
            records.Case: contamination.fingerprinted,
            records.Partition: contamination.no_repeats,
            records.Protocol: contamination.partitions_disjoint,
            records.Opening: contamination.not_trained_on,
        },
    ),
    Rule(
        8,
        "sealed-opens-once",
        {
            records.Protocol: contamination.still_sealed,
            records.Opening: contamination.opens_once,
            records.Candidate: contamination.declared_sample,
        },
    ),
    Rule(
        9,
        "counts-conserved",
        {
            records.Protocol: counts.gates_hold,
            records.TargetSet: counts.harvest_counted,
            records.Report: counts.report_counted,
            records.Decision: counts.decision_follows,
        },
    ),
    Rule(10, "revocation-reaches-forward", dict.fromkeys(_DERIVED, trust.nothing_revoked)),
]


def violations(history: History, record: Record) -> list[Violation]:
    found: list[Violation] = []
    kind = type(record)
    for rule in RULES:
        if kind in rule.checks:
            for message in rule.checks[kind](history, record):
                found.append(Violation(rule, message))
            if found and rule.number == 1:
                break
    return found
