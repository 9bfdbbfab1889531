"""Verifying and sealing attempts that are on record already, with no sampler."""

from counterfoil.ledger import Candidate, Case, Ledger, Protocol, Selector, TargetSet
from counterfoil.ledger.gates import decide
from counterfoil.ledger.selection import seal
from counterfoil.ledger.slots import slot_of
from counterfoil.verifiers import BaseTask


def seal_stored(ledger: Ledger, protocol: Protocol, selector: Selector) -> TargetSet:
    """Admit what a selector takes from the attempts on record, seal it, and decide its gate."""
    with ledger.history() as history:
        targets, admissions = seal(history, protocol, selector)
        decisions = decide(history, targets)
    ledger.append(*admissions, targets, *decisions)
    return targets


def settle(ledger: Ledger, task: BaseTask, protocol: Protocol, pairs: list[tuple[Candidate, Case]]) -> list[str]:
    """Verify until every slot is closed, and give each one's outcome."""
    while True:
        with ledger.history() as history:
            slots = [slot_of(history, protocol, case, (candidate,)) for candidate, case in pairs]
        waiting = [pair for pair, slot in zip(pairs, slots, strict=True) if not slot.closed]
        if not waiting:
            return [slot.receipt.outcome if slot.receipt else "error" for slot in slots]
        ledger.verify(task, waiting)
