"""Rules 7 and 8: partitions are disjoint by content, and sealed cases open once."""

from collections.abc import Iterable, Iterator
from itertools import combinations, product

from counterfoil.ledger.cases import cases_of, fingerprints_of, members, partitions_of, prompt_fingerprints
from counterfoil.ledger.gates import earlier_rounds, harvest_decision, harvest_over
from counterfoil.ledger.graph import ancestors, tainted_by
from counterfoil.ledger.history import History
from counterfoil.ledger.records import (
    Adapter,
    Admission,
    Candidate,
    Case,
    Entrant,
    Opening,
    Partition,
    Protocol,
    TargetSet,
)
from counterfoil.ledger.reports import exposure
from counterfoil.ledger.rules.release import chosen_beforehand, panels_of
from counterfoil.ledger.settings import Arm, Training

_SPLIT = "`counterfoil.verifiers.split_cases` splits cases cleanly"


def fingerprinted(history: History, case: Case) -> Iterator[str]:
    try:
        expected = prompt_fingerprints(history.text(case.prompt))
    except (ValueError, RecursionError):
        yield "the prompt is not a JSON list of chat messages"
        return
    if case.fingerprints[:2] != expected:
        yield "the first two fingerprints must be those of the raw and the normalized prompt"


def no_repeats(history: History, partition: Partition) -> Iterator[str]:
    first: dict[str, int] = {}
    for place, case in enumerate(partition.cases):
        earlier = first.setdefault(history.get(Case, case).prompt, place)
        if earlier != place:
            yield f"{partition.role} cases {earlier} and {place} have the same prompt; {_SPLIT}"
            return


def _shared(history: History, partition: str, fingerprints: Iterable[str]) -> list[int]:
    """The places in `partition` of cases that have one of these fingerprints."""
    common = fingerprints_of(history, partition).keys() & fingerprints
    cases = cases_of(history, partition) if common else []
    return [place for place, case in enumerate(cases) if not common.isdisjoint(case.fingerprints)]


def _trained_on(history: History, partition: str, arm: str, model: str) -> Iterator[str]:
    def learnt() -> set[str]:
        admissions = (one for one in ancestors(history, history[model]) if isinstance(one, Admission))
        return {value for one in admissions for value in history.get(Case, one.case).fingerprints}

    if shared := _shared(history, partition, history.memo(("learnt", model), learnt)):
        yield (
            f"arm {arm!r}, or an ancestor of it, trained on {len(shared)} of these cases or on copies of them "
            f"(the first is case {shared[0]}); evaluate on others, and {_SPLIT}"
        )


def partitions_disjoint(history: History, protocol: Protocol) -> Iterator[str]:
    own = partitions_of(protocol)
    own += [("retention", panel.validation) for panel in panels_of(history, protocol) if panel.validation]
    earlier = [one for round_ in earlier_rounds(history, protocol) for one in partitions_of(round_)]
    used = [(role, partition) for role, partition in own if role not in ("excluded", "retention")]
    for pairs, when in ((combinations(own, 2), "the"), (product(used, earlier), "an earlier round's")):
        for (role, partition), (other_role, other) in pairs:
            # Validation cases may serve every round, and a repeated sealed partition is for rule 8.
            if role == other_role != "harvest":
                continue
            if shared := _shared(history, partition, fingerprints_of(history, other)):
                yield (
                    f"{len(shared)} {role} cases share a fingerprint with {when} {other_role} cases "
                    f"(the first is {role} case {shared[0]}); {_SPLIT}"
                )
    for arm in protocol.arms:
        if arm.model and protocol.sealed:
            yield from _trained_on(history, protocol.sealed, arm.name, arm.model)


def not_trained_on(history: History, opening: Opening) -> Iterator[str]:
    for arm in opening.arms:
        yield from _trained_on(history, opening.partition, arm.name, arm.model)


def sealed_opening(history: History, protocol: Protocol) -> Opening | None:
    openings = history.citing(protocol.sealed, Opening) if protocol.sealed else ()
    return next((opening for opening in openings if opening.protocol == protocol.id), None)


def still_sealed(history: History, protocol: Protocol) -> Iterator[str]:
    if protocol.sealed is None or protocol.reuse:
        return
    rehearsed, openings = exposure(history, protocol.sealed)
    way_out = "use fresh cases, or freeze with `reuse=True`, which every report will state"
    if openings:
        yield f"these sealed cases, or copies of them, were opened by {openings[0]}; {way_out}"
    elif rehearsed:
        yield f"a model was already sampled on {len(rehearsed)} of these sealed cases or on copies of them; {way_out}"


def _plays(history: History, protocol: Protocol, entrant: Entrant, arm: Arm) -> bool:
    regime = (arm.sampling or protocol.serving, arm.attempts, arm.realizations)
    if (entrant.sampling, entrant.attempts, entrant.realizations) != regime:
        return False
    if arm.training is None:
        return entrant.model == (arm.model or protocol.recipient)
    adapter = history[entrant.model]
    if not isinstance(adapter, Adapter):
        return False
    targets = history.get(TargetSet, adapter.targets)
    trained = Training(selector=targets.selector, recipe=adapter.recipe, seed=adapter.seed)
    return targets.protocol == protocol.id and trained == arm.training


def _harvest_failed(history: History, protocol: Protocol, arm: Arm) -> bool:
    """Whether the arm's harvest ran its course and left nothing to train on. Sealing early is no excuse."""
    selector = arm.training and arm.training.selector
    sealed = [one for one in history.citing(protocol.id, TargetSet, derives=False) if one.selector == selector]
    standing = [one for one in sealed if not tainted_by(history, [one.id])]
    decisions = [harvest_decision(history, one.id) for one in standing]
    return all(one and not one.passed for one in decisions) and any(harvest_over(protocol, one) for one in standing)


def _implied(history: History, protocol: Protocol, entrant: Entrant) -> Arm:
    """Where no arm is declared, "base" is the recipient and any other is an adapter, with one response each."""
    is_adapter = isinstance(history[entrant.model], Adapter)
    return Arm(name=entrant.name, model=entrant.model if is_adapter and entrant.name != "base" else None)


def opens_once(history: History, opening: Opening) -> Iterator[str]:
    if opening.role != "sealed":
        return
    protocol = history.get(Protocol, opening.protocol)
    if earlier := sealed_opening(history, protocol):
        arms = ", ".join(f"{arm.name!r} ({history[arm.model]})" for arm in earlier.arms)
        yield f"{earlier} opened the sealed cases for {arms} and no other arm; compare others with `validate()`"
        return
    yield from still_sealed(history, protocol)
    yield from chosen_beforehand(history, protocol, opening)
    declared = {arm.name: arm for arm in protocol.arms}
    for entrant in opening.arms:
        arm = declared.pop(entrant.name, None) if protocol.arms else _implied(history, protocol, entrant)
        if not (arm and _plays(history, protocol, entrant, arm)):
            yield f"the protocol does not declare arm {entrant.name!r} with this model, recipe and regime"
    for arm in declared.values():
        if not _harvest_failed(history, protocol, arm):
            yield f"the declared arm {arm.name!r} is missing; all arms meet the sealed cases together, so `run()` it"


def still_closed(history: History, protocol: Protocol, case: Case) -> bool:
    """Whether this is one of the protocol's sealed cases, or a copy of one, before their opening."""
    sealed = fingerprints_of(history, protocol.sealed)
    return any(value in sealed for value in case.fingerprints) and sealed_opening(history, protocol) is None


def declared_sample(history: History, candidate: Candidate) -> Iterator[str]:
    protocol = history.get(Protocol, candidate.protocol)
    if candidate.case in members(history, protocol.harvest):
        return
    if still_closed(history, protocol, history.get(Case, candidate.case)):
        yield "this case is sealed, and no opening is on record; `evaluate()` records one before it samples"
    elif candidate.case in members(history, protocol.sealed) and (opening := sealed_opening(history, protocol)):
        regime = (candidate.model, candidate.sampling, candidate.feedback)
        arms = (arm for arm in opening.arms if (arm.model, arm.sampling, None) == regime)
        if not any(candidate.attempt < arm.attempts and candidate.realization < arm.realizations for arm in arms):
            yield f"{opening} names no arm with this model, regime and attempt"
