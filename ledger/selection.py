"""The frozen selectors. A harvest calls these to admit, and the rules call them to check."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from counterfoil.ledger.ballot import shuffled
from counterfoil.ledger.cases import cases_of
from counterfoil.ledger.graph import parents, recalled, tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.origins import origin_of
from counterfoil.ledger.records import (
    Admission,
    Candidate,
    Case,
    Choice,
    HarvestCounts,
    Protocol,
    Receipt,
    Revocation,
    TargetSet,
)
from counterfoil.ledger.settings import Selector, Source
from counterfoil.ledger.slots import Series, Slot, needed, slots

Pick = tuple[str, str, str | None]
"""An admission's candidate, use and choice."""


class Pool(NamedTuple):
    """One source's attempts on one case, up to where the selector stops looking."""

    slots: dict[int, Slot]
    valid: list[Receipt]
    """The first receipt for each distinct parsed output, in attempt order."""
    finished: bool

    @property
    def passes(self) -> list[Receipt]:
        return [receipt for receipt in self.valid if receipt.outcome == "accepted"]


def pool_of(history: History, protocol: Protocol, source: Source, case: Case, keep: int) -> Pool:
    if tainted_by(history, [case.id]):
        return Pool({}, [], True)
    on_record = slots(history, protocol, case, Series.of_source(protocol, source, case), source.attempts)
    valid: dict[tuple[str, str], Receipt] = {}
    for slot in needed(on_record, range(source.attempts), None if source.exhaustive else keep):
        if not slot.closed:
            return Pool(on_record, list(valid.values()), source.stored and slot.state == "unsampled")
        if slot.receipt and slot.receipt.output:
            valid.setdefault((slot.receipt.output, slot.receipt.outcome), slot.receipt)
    return Pool(on_record, list(valid.values()), True)


def pools(history: History, protocol: Protocol, selector: Selector, case: Case) -> list[Pool]:
    sources = {source.name: source for source in protocol.sources}
    return [pool_of(history, protocol, sources[name], case, selector.keep) for name in selector.sources]


def contest(protocol: Protocol, pool: Pool) -> tuple[Receipt, ...]:
    """The options that a model selector must choose among, if there is a choice to make."""
    if pool.finished and pool.passes and len(pool.valid) > 1:
        return tuple(shuffled(pool.valid, protocol.seed))
    return ()


def choice_for(history: History, protocol: Protocol, selector: Selector, options: tuple[str, ...]) -> Choice | None:
    wanted = (protocol.id, selector.name, options)
    made = history.citing(options[0], Choice)
    return next((one for one in made if (one.protocol, one.selector, one.options) == wanted), None)


def admission_of(
    history: History,
    protocol: Protocol,
    selector: str,
    receipt: Receipt,
    use: Literal["target", "negative", "control"] = "target",
    choice: str | None = None,
) -> Admission:
    candidate = history.get(Candidate, receipt.candidate)
    return Admission(
        protocol=protocol.id,
        selector=selector,
        contract=protocol.contract,
        case=receipt.case,
        candidate=candidate.id,
        receipt=receipt.id,
        output=(receipt.output if protocol.target == "output" else None) or candidate.response or "",
        origin=origin_of(history, protocol.recipient, candidate.model, steered=candidate.feedback is not None),
        use=use,
        choice=choice,
    )


def picks(history: History, protocol: Protocol, selector: Selector, pool: Pool) -> Iterator[Admission]:
    """What the selector takes from a pool. Controls take only from cases with a pass, to stay matched."""
    if selector.method == "verifier":
        for receipt in pool.passes[: selector.keep]:
            yield admission_of(history, protocol, selector.name, receipt)
    if not (pool.finished and pool.passes):
        return
    if selector.method == "verifier":
        taken: Counter[str] = Counter()
        for receipt in pool.valid:
            if receipt.outcome == "rejected" and taken[receipt.label] < selector.negatives:
                taken[receipt.label] += 1
                yield admission_of(history, protocol, selector.name, receipt, "negative")
    elif selector.method == "schema" or not (options := contest(protocol, pool)):
        yield admission_of(history, protocol, selector.name, pool.valid[0], "control")
    elif choice := choice_for(history, protocol, selector, tuple(option.id for option in options)):
        yield admission_of(history, protocol, selector.name, options[choice.picked or 0], "control", choice.id)


def _inputs(history: History) -> tuple[int | None, ...]:
    """The last record of each kind that can change a selection. Admitting it changes nothing."""
    return history.latest(Candidate), history.latest(Receipt), history.latest(Choice), history.latest(Revocation)


def picks_on(history: History, protocol: Protocol, selector: Selector, case: Case) -> dict[Pick, None]:
    """All that the selector takes from a case, in order."""

    def read() -> dict[Pick, None]:
        found = pools(history, protocol, selector, case)
        taken = (pick for pool in found for pick in picks(history, protocol, selector, pool))
        return dict.fromkeys((pick.candidate, pick.use, pick.choice) for pick in taken)

    return history.memo(("picks", protocol.id, selector.name, case.id, _inputs(history)), read)


def _surviving(history: History, chosen: list[Admission]) -> list[Admission]:
    """A revoked target leaves a gap: no later pass takes its place, and its negatives go with it."""
    kept = [one for one in chosen if not tainted_by(history, parents(one)) and not recalled(history, one)]
    return kept if any(one.use != "negative" for one in kept) else []


def _count_pool(counts: Counter[str], protocol: Protocol, pool: Pool) -> None:
    for slot in pool.slots.values():
        counts["requests"] += len(slot.requests)
        counts["completed"] += slot.state == "settled"
        counts["failed"] += slot.state == "failed"
        counts["adopted"] += slot.requests[-1].protocol != protocol.id
        counts["tokens"] += sum(request.completion_tokens for request in slot.requests)
        counts["milliseconds"] += sum(request.milliseconds for request in slot.requests)
    if pool.passes:
        counts["contested" if len(pool.valid) > 1 else "singletons"] += 1


def seal(history: History, protocol: Protocol, selector: Selector) -> tuple[TargetSet, list[Admission]]:
    """The target set that the records so far add up to, and its admissions."""

    def compute() -> tuple[TargetSet, list[Admission]]:
        cases = cases_of(history, protocol.harvest)
        counts: Counter[str] = Counter(cases=len(cases))
        admissions: list[Admission] = []
        empty = {case.stratum for case in cases}
        for case in cases:
            taken: list[Admission] = []
            first_passes: list[Receipt] = []
            finished = True
            for pool in pools(history, protocol, selector, case):
                chosen = list(picks(history, protocol, selector, pool))
                # A ballot with a revoked option can never be held, so nothing waits for it.
                awaits_ballot = pool.passes and not chosen and not tainted_by(history, (r.id for r in pool.valid))
                finished &= pool.finished and not awaits_ballot
                taken += _surviving(history, chosen)
                first_passes += pool.passes[:1]
                _count_pool(counts, protocol, pool)
            receipts = [history.get(Receipt, one.receipt) for one in taken if one.use != "negative"]
            counts["unfinished"] += not finished
            counts["targets"] += len({receipt.output for receipt in receipts})
            counts["accepted_targets"] += len({r.output for r in receipts if r.outcome == "accepted"})
            if receipts:
                counts["late"] += all(history.get(Candidate, r.candidate).attempt > 0 for r in first_passes)
                empty.discard(case.stratum)
            admissions += taken
        targets = TargetSet(
            protocol=protocol.id,
            selector=selector.name,
            admissions=tuple(admission.id for admission in admissions),
            inherits=protocol.inherits,
            counts=HarvestCounts(empty_strata=len(empty), **counts),
        )
        return targets, admissions

    return history.memo(("seal", protocol.id, selector.name, _inputs(history)), compute)
